"""The parts of `borrow`: control groups, models, findings and calibration."""
