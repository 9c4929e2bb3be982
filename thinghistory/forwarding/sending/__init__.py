"""Batches an aggregator's messages and delivers them to its listener."""
