"""Whole numbers of any length, kept exact."""


def whole_or_text(digits: str) -> int | str:
    """Returns digits as an int, or as text past 64 bits, where they are more likely a serial number."""
    return int(digits) if len(digits) < 22 and -(2**63) <= int(digits) < 2**64 else digits
