"""Checking the stored shards against the plan, publishing them as a version, and clearing up. `job` has the order."""
