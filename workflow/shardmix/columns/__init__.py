"""Columns of values: Arrow types and conversions, statistics, and users' SQL. Nothing here knows of files."""
