"""The raw samples that a recorder keeps, what it has lost of them, and the current values."""
