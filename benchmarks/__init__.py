"""Speed and calibration, measured. Run with `make bench` and `make calibrate`."""
