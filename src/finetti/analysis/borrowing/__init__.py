"""The parts of `borrow`: options, control groups, models, findings and calibration."""
