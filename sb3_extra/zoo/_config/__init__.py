"""From a config and the command line to checked settings."""
