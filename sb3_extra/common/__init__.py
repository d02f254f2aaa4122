"""What the algorithms share. Internal: nothing here is public API, and it may change in any release."""
