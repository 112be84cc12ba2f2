"""Checking a published version: its `checksums` and, in depth, every row against the sources.

`deep` leads the deep check through these steps:

1. `originals` finds the sources that the manifest lists, and makes sure that each still has as many rows.
2. `hash_jobs` plans the jobs in `hashing`, which hash every row of the sources and the shards with `rowhash`. They also
   work out each source row's split, and its entity or stratum (`labels`). The hashes go into `sorted_files`.
   Under `dedupe`, two stages before these find the `duplicates`, which belong in no split.
3. `share_jobs` plans the jobs in `comparing`. Each reads a share of the hashes, puts equal rows side by side
   (`matching`), and counts whether the shards have each row as often as they should. `split_keys` looks for a key that
   is in two splits, and `measures` adds up the measure of each shard.
4. If the rows agree, further jobs check that the `entities` are whole, or that the shards have their shares of the
   `strata`.
5. Every job leaves its `findings` in a file. The head reads them all, and `messages` puts them into words.

The deep check reads with pyarrow and imports nothing from `mix`, nor any stored label or position. So a fault in the
code that wrote the shards cannot hide itself.
"""
