"""The jobs that read rows, shuffle them together and write shards."""
