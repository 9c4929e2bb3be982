"""Reads InfluxDB's line protocol and CSV exports."""
