"""Arrays to distributions. Nothing here knows of files, frames or terminals."""
