"""Inputs, rollouts and batches, which know neither torch nor envs. Internal: nothing here is public API."""
