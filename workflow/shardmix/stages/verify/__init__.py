"""Checking a published version: its checksums and, in depth, every row against the sources.

The deep check reads with pyarrow and imports nothing from `mix`, nor any stored label or position.
"""
