"""The seam between the algorithms and the ways to run a policy. Internal: nothing here is public API."""
