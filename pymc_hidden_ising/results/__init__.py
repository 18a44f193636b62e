"""ArviZ's containers: reading draws, evaluating graphs at them, and writing groups."""
