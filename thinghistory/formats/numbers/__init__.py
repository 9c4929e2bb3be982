"""Reads numbers and other values as people write them."""
