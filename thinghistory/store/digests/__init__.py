"""Digests: tables with one row per history, kept up to date from the change feed."""
