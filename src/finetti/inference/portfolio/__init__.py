"""Many experiments at once, and what their lifts say of the next one."""
