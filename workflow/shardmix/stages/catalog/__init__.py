"""What the sources are: finding the files, reading their footers, telling their content, and giving them one schema.

The head does that, apart from the jobs in `digests` and `ingest`, which must read whole files.
"""
