"""Which rows go into which shard, as pure integer arithmetic. Nothing here opens a file or looks at a row.

`streams` has the words that the rest uses, `planner` makes a `section` of shards, and the other modules are its tools.
"""
