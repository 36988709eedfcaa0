"""Opens any input as one lazy table."""
