"""Factorisation, calibration and rank allocation."""
