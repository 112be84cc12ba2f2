"""Applying a user's function to the rows of sources, in cached jobs.

The head finds the function's `code` without running it, and cuts each source into `parts`. A `job` loads the function
(`importing`), hands it the `batches` of some parts as `frames`, and caches what comes back as Parquet (`storing`). The
head then puts the `results` in the place of each source's own rows, and later stages read them like any file.
"""
