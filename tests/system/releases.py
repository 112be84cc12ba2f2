"""Running an earlier release, whose code comes from the git history, with today's libraries."""

import json
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import pytest

import kit

RELEASES = ["10ddb4c"]


@dataclass
class Release:
    folder: Path

    @classmethod
    def unpack(cls, commit, folder):
        archive = subprocess.run(["git", "-C", kit.ROOT, "archive", commit], capture_output=True)
        if archive.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the git history lacks the release {commit}")
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        release = cls(folder)
        assert release.python("-c", "import shardmix; print(shardmix.__file__)").stdout.startswith(str(folder))
        return release

    def python(self, *arguments, **options):
        path = os.pathsep.join([str(self.folder / "workflow"), str(self.folder / "tests")])
        return kit.command(sys.executable, *arguments, env=os.environ | {"PYTHONPATH": path}, **options)

    def shardmix(self, *arguments, **options):
        """The release's real command."""
        return self.python("-m", "shardmix", *arguments, **options)

    def run(self, groups, **settings):
        """A run of the release without Snakemake, which is quicker."""
        program = "import json, sys, kit; kit.run(**json.loads(sys.argv[1]))"
        self.python("-c", program, json.dumps({"groups": groups} | settings))
        return kit.published(settings.get("output", "out"))
