"""The backends that run a policy, its distributions and its normaliser. Internal: nothing here is public API."""
