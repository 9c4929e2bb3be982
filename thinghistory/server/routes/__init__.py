"""The HTTP routes, a module for each group, and what they share."""
