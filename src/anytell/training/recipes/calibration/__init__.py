"""Confidence calibration."""
