"""storbench beside its peers: scripts/bench."""
