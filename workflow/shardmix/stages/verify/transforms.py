"""Running a version's transforms again for a deep check, if that is allowed, and comparing their results."""

import contextlib
import os
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from shardmix.config import loading
from shardmix.config.model import Config
from shardmix.config.sections import Transform
from shardmix.errors import InputError, ShardmixError, listing
from shardmix.model.jobs import Stage
from shardmix.model.manifest import SourceEntry, TransformEntry
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.model.transforms import Code
from shardmix.model.versions import PublishedVersion
from shardmix.stages.catalog import digests
from shardmix.stages.catalog.footers import Catalog
from shardmix.stages.catalog.transform import consent
from shardmix.stages.catalog.transform.code import locate
from shardmix.stages.catalog.transform.results import Transforms
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.site import JobSizing
from shardmix.stages.verify.originals import Original
from shardmix.storage.fingerprints import without_inodes
from shardmix.storage.workspace import Workspace


class _Place(NamedTuple):
    """Where a transform's code may be."""

    transform: Transform
    directory: str


def codes_of(config: Config, version: PublishedVersion, may_run: bool) -> dict[str, Code]:
    """The code of each group that has a transform. Unless it `may_run` any, this user must have run it here before."""
    workspace = version.workspace
    latest = _latest_run(workspace)
    found: dict[str, Code] = {}
    codes = {}
    for group in config.groups:
        if transform := config.transform_of(group):
            if (settings := transform.model_dump_json()) not in found:
                entry = version.manifest.transforms.get(group) or TransformEntry("", os.getcwd())
                places = [*latest.get(group, ()), _Place(transform, entry.directory), _Place(transform, os.getcwd())]
                found[settings] = _as_published(places, entry)
            codes[group] = found[settings]
    foreign = [code for code in found.values() if not (may_run or (workspace and consent.is_given(workspace, code)))]
    if foreign:
        named = (f"{code.name} in {code.file}, with the args {code.args}" for code in foreign)
        raise InputError(
            f"Nothing was checked. --deep has to run code that the manifest names:{listing(named, len(foreign))}\n"
            f"{version.path} is a copy, or was not made here by you. If you trust that code, add --run-transform. "
            "Without --deep, verify checks the shards' checksums and runs nothing."
        )
    return codes


def _latest_run(workspace: Workspace | None) -> dict[str, list[_Place]]:
    """Where the output's last run found each group's transform. The code may have moved since it was published."""
    state = State.load(workspace) if workspace else State()
    try:
        config = loading.validate(state.config)
    except InputError:
        return {}
    return {group: [_Place(own, state.directory)] for group in config.groups if (own := config.transform_of(group))}


def _as_published(places: list[_Place], entry: TransformEntry) -> Code:
    """The first of the places that has the published code and settings. The last has the manifest's own settings."""
    published, problems = places[-1].transform, []
    for transform, directory in places:
        try:
            with contextlib.chdir(directory):
                code = locate(transform)
        except OSError as error:
            problem = f"{directory}: {error.strerror}"
        except InputError as error:
            problem = str(error)
        else:
            if code.digest == entry.digest:
                return code
            problem = f"{' or '.join([code.file, *code.depends])} has been edited"
        if transform == published:
            problems.append(problem)
    raise ShardmixError(
        f"Nothing was checked. --deep needs the transform {published.function} as it was:"
        f"{listing(dict.fromkeys(problems))}\nRestore it, or start in a folder that has it, or omit --deep."
    )


def run_again(
    codes: dict[str, Code],
    originals: list[Original],
    config: Config,
    version: PublishedVersion,
    folder: Path,
    sizing: JobSizing,
) -> Generator[Stage, None, list[Original]]:
    """Give those of the originals that have rows after their transforms. Raises if a result is not as published."""
    transforms = Transforms(codes, [each.source for each in originals], folder)
    if jobs := per_file.transform_jobs(transforms, sizing):
        yield Stage(jobs)
    sources = transforms.results(config.schema_rule, Catalog())
    entries = version.manifest.sources_by_identity()
    if other := [source for source in sources if source.has_other_result_than(entries[source.identity])]:
        first = other[0]
        if _has_changed(first, entries[first.identity]):
            raise ShardmixError(f"--deep needs the sources as they were, and {first.path} has changed. Restore it.")
        raise ShardmixError(
            f"The transform {codes[first.group].function} is not deterministic. With the same code and args, it gave "
            f"other rows, or another order, than were published for:{listing(source.path for source in other)}\n"
            "So the shards could not be checked. Usual causes are random numbers without a seed, state that is kept "
            "between batches, a group_by without maintain_order, an upgraded library, and a file that depends lacks."
        )
    return [replace(each, source=source) for each, source in zip(originals, sources, strict=True) if source.footer.rows]


def _has_changed(source: Source, entry: SourceEntry) -> bool:
    if without_inodes(source.fingerprint) == without_inodes(entry.fingerprint):
        return False
    return not entry.xxh128 or digests.checksum(source) != entry.xxh128
