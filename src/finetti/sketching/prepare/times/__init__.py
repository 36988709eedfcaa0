"""When rows happened: their clock, their days, a ramp's phases and a pilot's pace."""
