"""The `mqtt` plug-in."""
