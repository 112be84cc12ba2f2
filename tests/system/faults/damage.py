"""Damaging the work files of an output."""

import contextlib
import random
from dataclasses import dataclass
from pathlib import Path

# The kinds of work files, as patterns below OUTPUT/.work.
PATTERNS = {
    "converted file": "cache/converted/*",
    "scan result": "cache/scans/*",
    "checksum cache": "cache/digests/*",
    "pile": "scratch/piles/*/[!.]*",
    "stored shard": "store/[!.]*.parquet",
    "stored export": "store/[!.]*.h5",
    "receipt": "store/[!.]*.json",
    "state": "[!.]*.json",
    "run file": "runs/**/*",
}
WAYS = ("delete", "truncate", "zero", "flip")


@dataclass(frozen=True)
class Damage:
    kind: str
    way: str
    seed: int

    def apply(self, output: Path) -> Path | None:
        """Damage one file of this kind. Gives that file, or None if there is none."""
        rng = random.Random(self.seed)
        with contextlib.suppress(FileNotFoundError):  # A live run may remove a file in the meantime.
            if candidates := self._candidates(output):
                path = rng.choice(candidates)
                _spoil(path, self.way, rng)
                return path
        return None

    def _candidates(self, output: Path) -> list[Path]:
        """A published shard or export is the same file as its name in the store, and no work file. It is left out."""
        patterns = "versions/[!.]*/*/*.parquet", "versions/[!.]*/hdf5/*/*.h5"
        published = {path.stat().st_ino for pattern in patterns for path in output.glob(pattern)}
        files = [path for path in sorted((output / ".work").glob(PATTERNS[self.kind])) if path.is_file()]
        return [path for path in files if path.stat().st_size and path.stat().st_ino not in published]


def _spoil(path: Path, way: str, rng: random.Random) -> None:
    if way == "delete":
        path.unlink()
        return
    with path.open("r+b") as file:
        content = bytearray(file.read())
        position = rng.randrange(len(content))
        if way == "truncate":
            file.truncate(position)
            return
        if way == "zero":
            start = rng.choice([0, position])
            content[start:] = bytes(len(content) - start)
        else:
            content[position] ^= 1 << rng.randrange(8)
        file.seek(0)
        file.write(content)
