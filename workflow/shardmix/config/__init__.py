"""The config: reading it, checking it and describing it."""
