"""The implementation of `shardmix.load` and `shardmix.open`."""
