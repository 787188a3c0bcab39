"""What a run gives: figures, a timeline, findings, and the file that holds them."""
