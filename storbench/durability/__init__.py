"""Whether storage keeps, through a power cut, the writes that its syncs acknowledged."""
