"""False alarms, coverage and power, by simulation."""
