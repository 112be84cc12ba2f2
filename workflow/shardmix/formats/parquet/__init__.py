"""Parquet, which is also the format of the shards and of converted text files.

`footer` describes a file, `reader` decodes its rows, and `int96` handles the old form of timestamps.
"""
