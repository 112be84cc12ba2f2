"""Turning the schemas of all sources into the one layout of the shards, once their footers are read.

`layout.build_layout` is the way in. It groups the files by their columns (`source_columns`), gives each column one type
(`unify`, `categories`), checks the config's SQL (`expressions`) and chooses the metadata to keep (`metadata`).
Before all that, `views` shows each source as `rename` and `cast` change it.
"""
