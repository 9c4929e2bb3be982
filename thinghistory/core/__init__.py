"""The logic of recording, with no I/O, clock or threads."""
