"""Finding the files that the config's patterns name, which is the first step of a run.

`discover` is the way in. It parses each pattern (`patterns`, `braces`, `wildcards`), searches a disk (`walking`) or a
server (`remote_patterns`), drops the files that a table's index disowns (`indexes`), and gives each file a name
that it keeps for good (`identity`).
"""
