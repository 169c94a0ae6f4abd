"""Whole Beam jobs, and how they launch."""
