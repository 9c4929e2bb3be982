"""Plays the stores' events into an aggregator's queue."""
