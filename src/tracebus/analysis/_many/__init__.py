"""What can be said of many runs together: totals, and the comparison of two versions."""
