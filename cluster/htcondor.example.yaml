# HTCondor, on a pool whose machines share a file system with this one. This has not run on a real pool.
# Needs: pip install snakemake-executor-plugin-htcondor  (written for 0.3.0)
# Stack it on the shipped profile: --profile cluster --profile site.yaml
executor: htcondor
default-resources:
  # The plugin reads neither mem_mb nor runtime. These give it the same amounts, also on a retry.
  htcondor_request_mem_mb: __import__("importlib").import_module("shardmix.run.needs").megabytes(input, attempt)
  allowed_execute_duration: __import__("importlib").import_module("shardmix.run.needs").seconds(input, attempt)
  # If your pool wants the time in an attribute of its own, such as +MaxRuntime, repeat that line as classad_MaxRuntime.
  getenv: true
# HTCondor holds a job that exceeds its memory or time. Retry it at once, and not after four hours.
htcondor-held-timeout: 0
jobs: 50
