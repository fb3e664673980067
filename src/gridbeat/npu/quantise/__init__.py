"""The second stage: each tensor gets a scale, from the file or from calibration."""
