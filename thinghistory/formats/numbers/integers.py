"""Whole numbers of any length, kept exact."""


def whole_or_text(digits: str) -> int | str:
    """Past 64 bits it is no value that the recorder takes, and rather a serial number: it stays text."""
    return int(digits) if len(digits) < 22 and -(2**63) <= int(digits) < 2**64 else digits
