"""Reduces samples to the totals of windows, times their closing, and corrects them for late values."""
