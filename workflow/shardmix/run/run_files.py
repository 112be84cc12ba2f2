"""The files of one run, as Snakemake sees them in the working directory. `workflow/rules/` spells the same paths.

`ROOT/<run>` is a link to the run's folder in the output, so no path or name of the user's reaches a rule or a shell.
The next run on that output removes the folder. Logs and benchmarks lie apart, in `ROOT/logs/<run>`, and so outlive it.
"""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(".snakemake/shardmix")
KEPT_LOGS = 20  # runs


@dataclass(frozen=True)
class RunFiles:
    run_id: str

    @property
    def link(self) -> Path:
        return ROOT / self.run_id

    @property
    def logs(self) -> Path:
        return ROOT / "logs" / self.run_id

    @property
    def start_mark(self) -> Path:
        """A file that is as new as the run.

        Snakemake skips a missing file whose final results exist, unless it comes from something newer than those. So
        this is an input wherever a rule has no other.
        """
        return ROOT / f"{self.run_id}.started"

    @property
    def sources_mark(self) -> Path:
        """The output of the checkpoint `sources`."""
        return ROOT / f"{self.run_id}.sources"

    def of_job(self, rule: str, number: int | str, suffix: str) -> Path:
        return self.link / rule / f"{number}{suffix}"

    def mark_start(self) -> None:
        ROOT.mkdir(parents=True, exist_ok=True)
        self.start_mark.touch()

    def unmark_start(self) -> None:
        for mark in (self.start_mark, self.sources_mark):
            with contextlib.suppress(OSError):
                mark.unlink()

    def link_to(self, folder: Path) -> None:
        """Make the link, and remove what is left of older runs."""
        for link in ROOT.iterdir():
            if link.is_symlink() and not link.exists():
                link.unlink(missing_ok=True)
                RunFiles(link.name).unmark_start()
        with contextlib.suppress(FileNotFoundError):  # A run for another output may be doing the same.
            by_age = sorted(self.logs.parent.iterdir(), key=lambda logs: -logs.stat().st_mtime)
            for logs in by_age[KEPT_LOGS:]:
                if not RunFiles(logs.name).start_mark.exists():
                    shutil.rmtree(logs, ignore_errors=True)
        self.link.symlink_to(folder)

    def link_log(self, rule: str, number: int) -> None:
        """Put a link to a job's log among its other files."""
        self.of_job(rule, number, ".log").symlink_to((self.logs / rule / f"{number}.log").absolute())
