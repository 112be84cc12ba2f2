"""Checking the shards against the plan, publishing them as a version, and clearing up."""
