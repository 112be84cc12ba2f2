"""The head of a run: it plans stage after stage, and hands the jobs to Snakemake.

`pipeline` has the steps of a run, and `session` turns its stages into files. The Snakefile asks `rules` for those.
"""
