"""Run one job with the copy of the package that lies beside the Snakefile."""

import runpy
import sys
from pathlib import Path

runpy.run_path(str(Path(__file__).with_name("locate.py")))

from shardmix.worker.main import main

main(*sys.argv[1:])
