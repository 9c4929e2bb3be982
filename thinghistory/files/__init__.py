"""Sends files through a recorder: to summarize, import or plot them."""
