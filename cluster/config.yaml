# Slurm. Put your partition, account and polling into a second profile: see docs/cluster.md.
executor: slurm
jobs: 200
scheduler: greedy
retries: 2
keep-going: true
rerun-incomplete: true
latency-wait: 60
max-status-checks-per-second: 1
# shardmix follows its own jobs with squeue. The next two lines are for those of a workflow that uses it as a module.
# sacct needs an accounting database, and hangs on a cancelled job. squeue needs MinJobAge above 180 s.
slurm-status-command: squeue
slurm-status-attempts: 600
# Snakemake retries a job whose node died, so Slurm must not start it again as well.
slurm-no-requeue: true
