"""The commands that RL Zoo lacks, or whose script does not work as it is."""
