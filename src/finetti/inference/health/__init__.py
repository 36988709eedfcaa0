"""Whether the experiment as a whole is sound."""
