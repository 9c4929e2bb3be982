"""Feeds compute entries as samples arrive, and rings hold them until their consumers clear them."""
