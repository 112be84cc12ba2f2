"""Counting the written rows by split, class and bin, for `stats.json` and the report.

A shard need not keep the columns that tell a row's class or bin. So jobs read those columns from the sources, and
follow the plan's pieces to count each row as often as it is written. They run beside the jobs that write the shards.
The head finds the missing tallies in `planning`, a `job` takes them, and the publish job adds them up in `totals`.
"""
