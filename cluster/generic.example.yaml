# Any scheduler that has a command to submit a script. Here that is Slurm's, so put in your own.
# Needs: pip install snakemake-executor-plugin-cluster-generic
# Stack it on the shipped profile: --profile cluster --profile site.yaml
executor: cluster-generic
cluster-generic-submit-cmd: >-
  sbatch --parsable --no-requeue --job-name={rule} --output=.snakemake/job-%j.log
  --cpus-per-task={threads} --mem={resources.mem_mb} --time={resources.runtime}
# It gets a job's id, and prints success, running or failed. Without it, a job that was killed is awaited for ever.
cluster-generic-status-cmd: >-
  sh -c 'case $(squeue --noheader --states=all --format=%T --jobs=$0 2>&1) in
  COMPLETED) echo success;;
  PENDING|CONFIGURING|RUNNING|COMPLETING|SUSPENDED|*contact*|*timed?out*) echo running;;
  *) echo failed;; esac'
cluster-generic-cancel-cmd: scancel
default-resources:  # for rules of your own, where shardmix is a module
  mem_mb: 1000
  runtime: 60
jobs: 50
seconds-between-status-checks: 30
