"""Numbered files of checksummed frames, and the system calls that write them."""
