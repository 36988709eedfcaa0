"""One-dimensional laws, and the contrasts between them."""
