"""Python runs this at the start of every process in the tests' cluster.

A Slurm job starts Snakemake twice on its node, which takes most of its time. This shortens those starts, and lets a
test hold jobs back. The head and shardmix's own job processes are left as they are.
"""

import atexit
import gc
import os
import sys
import time
from types import SimpleNamespace

if sys.orig_argv[1:3] == ["-m", "snakemake"]:
    while os.path.exists("hold"):
        time.sleep(0.1)
    # These would import boto3, Google's client and pandas, none of which Snakemake uses on a node.
    sys.modules["smart_open.s3"] = sys.modules["smart_open.gcs"] = None
    sys.modules["snakemake_executor_plugin_slurm.efficiency_report"] = SimpleNamespace(create_efficiency_report=None)
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
