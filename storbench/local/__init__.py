"""What the block and files drivers share: local data, its guards, and the cache rule."""
