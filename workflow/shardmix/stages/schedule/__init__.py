"""From what the scans found to the plan of all shards, what it will cost, and the jobs that carry it out.

All of this runs in the head. `dataset_plan` makes the plan, `mix_jobs` its jobs, and `documents` what is published.
"""
