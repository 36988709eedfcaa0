"""An arm against the control: overall, in segments and over time."""
