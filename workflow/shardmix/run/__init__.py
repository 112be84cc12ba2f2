"""The head of a run: it plans stage after stage, and hands the jobs to Snakemake.

`pipeline` has the steps of a run. `session` turns its stages into files, which `snakemake_adapter` asks Snakemake for.
"""
