"""Models of several groups that resemble each other."""
