"""The head of a run: it plans stage after stage, and hands the jobs to Snakemake."""
