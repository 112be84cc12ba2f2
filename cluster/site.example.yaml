# What differs at your site. Stack it on the shipped profile: --profile cluster --profile site.yaml
default-resources:
  slurm_partition: main
  slurm_account: my_project  # set it if your site needs one: the plugin's guess is unreliable
jobs: 50
# Quick polling suits short runs. Ask your administrators what their scheduler tolerates.
seconds-between-status-checks: 2
slurm-init-seconds-before-status-checks: 2
