"""The commands as functions, whose results know how to show themselves. Each loads on first use."""
