"""weaver's own loader on source files and on shards of them. Each read is a process: `weaver_loading.py NAME`."""

import json
import statistics
import sys
import time
from itertools import islice
from pathlib import Path

import datasets_on_disk as data
from measure import DATA, OUTPUT, gb, shardmix, table, timed, warm

BATCH, BATCHES, FETCHES = 500, 400, 70  # The standard set then comes 10,000 jets at a time.
CUTS = ["jet_pt > 200", "jet_pt < 2500", "jet_sdmass > 20", "jet_sdmass < 500"]
CONFIG, RATE = DATA / "weaver.yaml", DATA / "rate.txt"
SHARDS = "shards"


def _write_data_config() -> None:
    """Inputs of the kind that a particle transformer takes, with a selection and no weights."""
    derived = {
        "part_mask": "ak.ones_like(part_energy)",
        "part_pt": "np.hypot(part_px, part_py)",
        "part_log_pt": "np.log(part_pt)",
        "part_log_share": "np.log(part_pt / jet_pt)",
        "part_log_energy": "np.log(np.abs(part_energy))",
        "part_distance": "np.hypot(part_deta, part_dphi)",
        "part_d0": "np.tanh(part_d0val)",
        "part_dz": "np.tanh(part_dzval)",
    }
    stored = "charge isElectron isMuon isPhoton isChargedHadron isNeutralHadron d0err dzerr deta dphi"
    inputs = {
        "features": [*list(derived)[2:], *(f"part_{name}" for name in stored.split())],
        "vectors": ["part_px", "part_py", "part_pz", "part_energy"],
        "mask": ["part_mask"],
    }
    config = {
        "selection": " & ".join(f"({cut})" for cut in CUTS),
        "new_variables": derived,
        "inputs": {
            group: {"length": 128, "pad_mode": "constant", "vars": [[name, None] for name in names]}
            for group, names in inputs.items()
        },
        "labels": {"type": "custom", "value": {"label": "jet_label"}},
    }
    CONFIG.write_text(json.dumps(config))


def _read(name: str) -> None:
    """Take the batches, and leave their rate in a file. It counts from the first fetch, and so has no imports."""
    from torch.utils.data import DataLoader
    from weaver.utils.dataset import SimpleIterDataset

    if name == SHARDS:
        files = {"all": sorted(map(str, OUTPUT.glob("current/train/*.parquet")))}
        options: dict[str, object] = {"fetch_by_files": True}
    else:  # as under --data-split-num
        files = {group: sorted(map(str, (DATA / name).glob(f"{group}_*"))) for group in data.GROUPS}
        options = {"load_range_and_fraction": ((0, 1), 1, FETCHES)}
    loader = DataLoader(SimpleIterDataset(files, str(CONFIG), BATCH, fetch_step=1, **options), BATCH)
    started = time.perf_counter()
    jets = sum(len(labels["label"]) for _, labels, _ in islice(loader, BATCHES))
    if jets != BATCH * BATCHES:
        raise SystemExit(f"weaver gave only {jets} jets")
    RATE.write_text(str(jets / (time.perf_counter() - started)))


def measure(repeats: int) -> None:
    _write_data_config()
    making = shardmix(data.standard(), FETCHES, shuffle="global", columns=["part_*", "jet_*"], where=" AND ".join(CUTS))
    ways: dict[str, tuple[str, Path]] = {
        "Sources, each one row group": ("standard", data.standard()),
        "Sources in row groups of 1,000 jets": ("small_row_groups", data.small_row_groups()),
        f"{FETCHES} shards": (SHARDS, OUTPUT / "current/train"),
    }
    rates: dict[str, list[float]] = {title: [] for title in ways}
    peaks = dict.fromkeys(ways, 0)
    for _ in range(repeats):
        for title, (name, folder) in ways.items():
            warm(folder)
            peaks[title] = max(peaks[title], timed(sys.executable, __file__, name).largest)
            rates[title].append(float(RATE.read_text()))
    medians = {title: statistics.median(own) for title, own in rates.items()}
    best = medians[f"{FETCHES} shards"]
    rows: list[list[object]] = [
        [title, f"{rate:,.0f}", f"{best / rate:.1f}", gb(peaks[title])] for title, rate in medians.items()
    ]
    title = f"weaver's loader (median of {repeats}); the shards took {making.seconds:.0f} s to make"
    table(title, ["Input", "Jets a second", "Shards are faster by", "Peak memory"], rows)


if __name__ == "__main__":
    _read(sys.argv[1])
