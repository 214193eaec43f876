"""Comparing runs, and JSON values."""
