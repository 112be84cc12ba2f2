"""Finding the rows that `dedupe` keeps. The scan then labels only those.

Jobs take three steps, and cache the results of each:

1. `runs` applies the conditions, gives each selected row its `value_hash`, and stores the distinct ones as sorted runs.
2. `matching` reads one partition of the hashes from all runs, and finds the rows whose hash an earlier run has.
3. `verdicts` gathers those rows from all partitions, into one bit for each row of each unit.

Only the first reads the sources. The bits cover the conditions too, so the scan need not read their columns again.
The head sees only counts and digests, through `index`.
"""
