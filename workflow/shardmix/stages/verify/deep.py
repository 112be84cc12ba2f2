"""The head of a deep check: its stages in order, and its verdict. The package's docstring explains the steps."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shardmix import units
from shardmix.config import loading
from shardmix.errors import ShardmixError
from shardmix.model.jobs import Stage
from shardmix.model.rule_order import Scope
from shardmix.model.sources import Source
from shardmix.model.state import State
from shardmix.model.versions import PublishedVersion
from shardmix.stages.schedule import per_file
from shardmix.stages.schedule.refusals import refuse_without_space
from shardmix.stages.schedule.site import JobSizing, Site
from shardmix.stages.verify import checksums, exports, measures, messages, originals, transforms, upsampled
from shardmix.stages.verify.findings import CopyFindings, Findings, HashFindings
from shardmix.stages.verify.hash_jobs import HashJobs, allowances_of
from shardmix.stages.verify.share_jobs import ShareJobs, labelled_shards, labels_of
from shardmix.storage.workspace import Workspace


@dataclass(frozen=True)
class _Evidence:
    """What the stages leave for the conclusion."""

    sources: list[Source]  # in the order in which the findings number them
    findings: Findings
    touched: list[str]  # the paths of the sources that may have changed since the run


class DeepCheck:
    """The task of `verify --deep`. Its caller runs `begin`, the jobs of the `stages`, `conclusion` and `end`."""

    def __init__(
        self, version: PublishedVersion, execution: Mapping[str, object], site: Site, run_transform: bool = False
    ) -> None:
        """`execution` overrides that of the run. `run_transform` allows code that this user has not run here before."""
        self._version, manifest = version, version.manifest
        self.workspace = version.workspace or Workspace(version.path)
        latest = State.load(self.workspace).config or manifest.config
        self._config = loading.validate(
            manifest.config | {"execution": loading.merge([latest["execution"], execution])}
        )
        self.sizing = JobSizing.of(self._config.execution, site)
        self._codes = transforms.codes_of(self._config, version, run_transform)
        self.scope, self.rules = Scope(), ["ingest", *(["transform"] if self._codes else []), "hash", "compare"]
        self.rules += ["compare_export"] if manifest.hdf5 else []
        self.requires: list[str] = []
        self._strays = checksums.strays(version)
        self._scratch: Path | None = None  # from `begin` on
        self._evidence: _Evidence | None = None  # once there is a stage that hashes the rows

    def begin(self, run_id: str) -> Path:
        """Make the check's scratch folder. Gives the folder for the run's own files, which is within it."""
        self._scratch = self._make_scratch(f"verify-{run_id}")
        return self._scratch / run_id

    def _make_scratch(self, name: str) -> Path:
        """Work on the output's scratch where that can be written, and else below the working directory."""
        state = State.load(self.workspace)
        if self._version.workspace and state.scratch:
            with contextlib.suppress(OSError):
                folder = state.scratch_of(self.workspace) / name
                folder.mkdir(parents=True)
                return folder
        folder = Path(".snakemake").absolute() / name
        folder.mkdir(parents=True)
        return folder

    def end(self) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def stages(self) -> Iterator[Stage]:
        """Each stage rests on the one before it, so the check stops at the first that finds a problem."""
        assert self._scratch, "begin() comes first"
        config, version = self._config, self._version
        found = originals.find(config, version.manifest, self.workspace)
        touched = [each.source.path for each in found if each.is_touched]
        converted = self._scratch / "converted"  # Text is converted afresh, so that nothing rests on the run's cache.
        if to_convert := originals.to_convert(found):
            yield Stage(per_file.ingest_jobs(to_convert, converted, self.sizing))
        originals.describe(found, converted)
        if self._codes:
            results = self._scratch / "transformed"
            found = yield from transforms.run_again(self._codes, found, config, version, results, self.sizing)

        sources, findings = [each.source for each in found], Findings(self._scratch / "hashes")
        findings.folder.mkdir()
        share_jobs = ShareJobs(config, version, findings, self.sizing)
        refuse_without_space({findings.folder: share_jobs.scratch_bytes()})
        hash_jobs = HashJobs(config, version, self.workspace, found, findings, self.sizing)
        if config.dedupe:
            yield Stage(hash_jobs.plan(copies=None))
            if problems := [problem for hashed in findings.load(HashFindings) for problem in hashed.problems]:
                checksums.conclude(version, [], self._strays + problems)
            yield Stage(share_jobs.for_copies())
        jobs = hash_jobs.plan(
            [findings.folder / name for each in findings.load(CopyFindings) for name in each.copy_files]
        )
        self._evidence = _Evidence(sources, findings, touched)
        yield Stage([*jobs, *exports.jobs(version, findings, self.sizing)])
        if any(hashed.problems for hashed in findings.load(HashFindings)):
            return

        labels = labels_of(config)
        yield Stage(share_jobs.for_rows(allowances_of(config, version.manifest), sources), last=labels is None)
        if labels and not any(messages.differences(findings, sources, version.shards)):
            yield Stage(share_jobs.for_labels(), last=True)

    def conclusion(self, seconds: float) -> list[str]:
        """The lines to print if the version has passed. Raises if it has not."""
        if self._evidence is None:
            raise ShardmixError("The check is incomplete: no rows were read. Verify again.")
        shards, findings = self._version.shards, self._evidence.findings
        hashed = findings.load(HashFindings)
        damaged = [shards[number] for found in hashed for number in found.damaged_shards]
        problems = self._strays + [problem for found in hashed for problem in found.problems]
        damaged_exports, export_problems = exports.verdict(self._version, findings)
        problems = problems or self._problems_of_rows(self._evidence)
        if problems and not damaged and (touched := self._evidence.touched):
            problems.append(
                f"{units.count(len(touched), 'source')} may have changed since the run, such as {touched[0]}. "
                "If so, the version is only out of date"
            )
        checksums.conclude(self._version, [*damaged, *damaged_exports], problems + export_problems)

        rows = units.count(sum(shard.rows for shard in shards), "row")
        lines = [
            f"OK: all {rows} of {units.count(len(shards), 'shard')} match the sources ({units.duration(seconds)})."
        ]
        if export := self._version.manifest.hdf5:
            lines.append(f"The values of {units.count(len(export.files), 'HDF5 file')} match the shards.")
        if labels := labels_of(self._config):
            lines += messages.unchecked(findings, labels, labelled_shards(self._config, self._version))
        return lines

    def _problems_of_rows(self, evidence: _Evidence) -> list[str]:
        """Lost and surplus rows are reported alone, since they would cause most of the other problems too."""
        config, manifest, shards = self._config, self._version.manifest, self._version.shards
        sources, findings = evidence.sources, evidence.findings
        allowances = allowances_of(config, manifest)
        return list(messages.differences(findings, sources, shards)) or [
            *messages.wrong_cut_flow(findings, sources, manifest),
            *messages.wrong_supplies(findings, allowances, manifest),
            *messages.wrong_shares(findings, list(config.groups), shards),
            *upsampled.wrong_bins(findings, manifest),
            *measures.wrong_supplies(findings, allowances, manifest),
            *(measures.wrong_shards(findings, list(config.groups), manifest) if config.measure else ()),
            *measures.passed_caps(config, allowances),
            *messages.broken_entities(findings, sources, shards),
            *messages.missed_strata(findings, sources, shards),
            *messages.leaked_keys(findings, sources, list(config.all_splits)),
        ]
