"""Two-stage reward models, their calibration, the online layer and the saved bundle."""
