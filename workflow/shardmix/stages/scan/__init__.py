"""Finding which rows each source offers to each split.

Often the footers are enough for that. Where the config selects, splits or weighs by values, scan jobs read those
columns and cache a label for each row. In the head, `units` says what is to be scanned, `index` collects the results,
and `supply` turns them into the planner's pieces. In the jobs, `decisions` decides the fate of each row.
Where the config has `dedupe`, that package's jobs come first, and the scan sees only the rows that they keep.
"""
