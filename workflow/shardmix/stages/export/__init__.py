"""Writing finished shards once more, as HDF5 files in the layout that salt reads.

The head checks the settings against the schema (`layout`), and plans a file for each shard (`planning`). A `job` turns
batches of a shard's rows into `blocks` of records, and counts their values on the way. The publish job adds up those
counts, for salt's `dicts`.
"""
