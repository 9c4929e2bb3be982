"""Reads CSV, workbooks and Parquet, and turns any table into rows."""
