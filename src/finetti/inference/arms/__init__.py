"""Each arm's cells as evidence, and the posterior that follows from it."""
