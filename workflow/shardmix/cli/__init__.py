"""The `shardmix` command."""
