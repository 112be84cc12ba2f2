"""All of shardmix that knows Snakemake's objects. The rest sees only the plain values that these modules give.

Snakemake documents little of what a workflow may ask about itself. So each member that is used here without being
documented has a test in `tests/run/test_snakemake_contract.py` or `test_slurm_contract.py`, and `pyproject.toml` allows
only versions that pass.
"""
