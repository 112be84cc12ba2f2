# LSF. This has not run on a real pool.
# Needs: pip install snakemake-executor-plugin-lsf  (written for 0.3.3)
# Stack it on the shipped profile: --profile cluster --profile site.yaml
#
# The plugin passes runtime on as -W, and mem_mb, divided by the threads, as -R rusage[mem=…]. If your site reserves
# memory per job and not per core, set SNAKEMAKE_LSF_MEMFMT=perjob in the environment.
executor: lsf
default-resources:
  lsf_queue: normal
  lsf_project: my_project
jobs: 50
