"""Safe writes, the model file, and every migration. Internal: nothing here is public API."""
