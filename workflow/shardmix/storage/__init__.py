"""Files and folders: where they lie, how they are opened, and how they are written so that a crash loses nothing.

This layer knows nothing of rows or plans. Every layer above it goes through it to reach a disk or a bucket.
"""
