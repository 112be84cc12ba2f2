"""A user's program, written against release 10ddb4c. Whatever it prints must stay the same, so never edit it.

It runs in a folder with sources under `data`. Its argument names the output, and the file of the dataset's state that
is loaded if it exists.
"""

import fcntl
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader

import shardmix
from shardmix.torch import ShardDataset

output = sys.argv[1]
seen = {}


def call(*arguments, code=0):
    done = subprocess.run([sys.executable, "-m", "shardmix", *arguments], capture_output=True, text=True)
    assert done.returncode == code, (arguments, done.returncode, done.stderr)
    return done.stdout


config = f"{output}.yaml"
assert call("--version").startswith("shardmix ")
call("init", "a:data/a/*.parquet", "b:data/b/*.parquet", "--file", config, "--output", output)
plan = json.loads(call("plan", config, "--json", "--config", "shards={count: 4}"))
seen["plan"] = [plan["format_version"], plan["iterations"], [sorted(batch) for batch in plan["batches"][:1]]]
call("run", config, "--dry-run")
call("run", config, "--cores", "2", "--allow-shrink", "--config", "shards={count: 4}")
call("run", config, "--config", "no_such_key=1", code=2)
with open(f"{output}/.work/run.lock") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    call("run", config, code=75)
call("verify", output)
pinned = Path(call("pin", output).strip())
status = json.loads(call("status", output, "--json"))
seen["status"] = [status[key] for key in ("current", "run", "pending", "waiting_rows")]
seen["versions"] = [
    [v[key] for key in ("id", "pinned", "shards", "rows", "bytes", "damaged")] for v in status["versions"]
]
call("unpin", output, pinned.name)
call("gc", output)

version = shardmix.open(output, pinned.name)
manifest = version.manifest
seen["manifest"] = [manifest[key] for key in ("format_version", "version", "schema", "cut_flow", "skipped")]
seen["listed files"] = [name for name in manifest["files"] if not name.startswith("plots/")]  # Plots are an addition.
seen["sources"] = [
    [s[key] for key in ("path", "group", "name", "rows", "bytes", "xxh128")] for s in manifest["sources"]
]
seen["shards"] = [
    [s[key] for key in ("path", "rows", "sha256", "groups")] for s in manifest["splits"]["train"]["shards"]
]
stats = json.loads((version.path / "stats.json").read_text())
seen["stats"] = [stats["format_version"], stats["splits"]]  # The other keys are additions.
seen["files"] = [path.name for path in version.files("train")]
seen["scan"] = version.scan("train").collect()["id"].to_list()
try:
    shardmix.open("nowhere")
except shardmix.ShardmixError as error:
    seen["error"] = error.exit_code

seen["load"] = shardmix.load("data", rank=1, world_size=3, columns=["id", "x"]).rows()
array = shardmix.load(["data/b"], columns=["x"], as_numpy=True, dtype="float32", balance="files", axis=0, read={})
seen["array"] = [str(array.dtype), np.asarray(array).tolist()]

dataset = ShardDataset(output, "train", 8, columns=["id", "hits"], pad_to=2, seed=5, rank=1, world_size=2)
state = Path("state.json")
if not state.exists():
    dataset.set_epoch(3)
    state.write_text(json.dumps(dataset.state_dict(batches=2)))
dataset.load_state_dict(json.loads(state.read_text()))
seen["batches"] = [{name: values.tolist() for name, values in batch.items()} for batch in dataset]
seen["length"] = [len(dataset), dataset.dropped_rows]

dataset = ShardDataset(output, "train", 3, columns=["id"], rank=1, world_size=2)
loader = DataLoader(dataset, batch_size=None, num_workers=2)
seen["workers"] = [batch["id"].tolist() for batch in loader]
seen["state"] = dataset.state_dict(batches=3)
dataset.load_state_dict(seen["state"])
seen["resumed"] = [batch["id"].tolist() for batch in loader]

version.files("train")[0].write_bytes(b"damaged")
call("verify", output, code=1)
print(json.dumps(seen))
