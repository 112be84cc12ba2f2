"""Copying published versions to a bucket. `model/upload_layout.py` says what lies where.

1. `ownership` makes sure that the prefix belongs to this output.
2. `survey` lists the bucket, and finds the files that it lacks. `job` sends and checks those.
3. `switching` writes the pointer, and then deletes what no kept version needs.

Whoever writes must keep all others from the output: a run and a rollback by the run lock, and `gc` by the short one.
"""
