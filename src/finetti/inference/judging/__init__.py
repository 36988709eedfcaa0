"""From effects to a verdict, under a stopping rule."""
