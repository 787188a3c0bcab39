"""The driver of the load on many small files."""
