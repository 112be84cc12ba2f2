"""Why a shard of one version has other bytes than the shard of the same name in another. `diff` shows the reasons."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from shardmix.errors import first_few
from shardmix.model.manifest import Identity, ShardEntry
from shardmix.model.plan_file import FileRange, PlanFile
from shardmix.model.versions import PublishedVersion

# These settings, and these of a group, change no shard, or only by way of the sources that they find.
_HARMLESS = re.compile(r"(histograms|export|list_stats|on_bad_file)\b")
_HARMLESS_IN_GROUP = re.compile(r"files|storage\.\w+")
_OTHER_ROWS = "the sources changed, and with them the rows that fall to it"
_OTHER_CAUSES = "the cause is one that diff cannot see: an upgrade, the steps of appending, or the files' metadata"
_MOST_NAMES = 3


@dataclass(frozen=True)
class Causes:
    """All that differs between two versions, and could have changed a shard."""

    old: PublishedVersion
    new: PublishedVersion
    settings: list[str]
    columns: list[str]
    changed: set[tuple[str, str]]  # the groups and new paths of the sources whose content changed
    has_other_sources: bool

    def of(self, old: ShardEntry, new: ShardEntry) -> list[str]:
        """The reasons, each of which completes the words "rewritten, since"."""
        if old.key == new.key:
            return ["other versions of the libraries wrote the same rows"]
        reasons = self._common(new.path.partition("/")[0])
        if self.new.manifest.config["update"] == "incremental":
            reasons += self._of_generations[new.generation]
            reasons = reasons or self._from_sources(old, new)
        else:
            reasons += self._from_sources(old, new)
        return reasons or [_OTHER_CAUSES]

    def _common(self, split: str) -> list[str]:
        reasons = []
        settings = [name for name in self._shaping_settings if _bears_on(name, split)]
        if settings:
            reasons.append(f"the settings changed ({_named(settings)})")
        if self.columns:
            reasons.append(f"the columns changed ({_named(self.columns)})")
        if self._has_other_weights and not any(name.startswith("reweight") for name in settings):
            reasons.append("the weights of reweight changed")
        return reasons

    @cached_property
    def _shaping_settings(self) -> list[str]:
        groups = self.new.manifest.config["groups"]
        return [name for name in self.settings if not _is_harmless(name, groups)]

    @cached_property
    def _has_other_weights(self) -> bool:
        old, new = (version.manifest.reweight for version in (self.old, self.new))
        return bool(old and new and [*old.classes.values()] != [*new.classes.values()])

    @cached_property
    def _of_generations(self) -> defaultdict[int, list[str]]:
        """Under `incremental`, what has become of the sources of each generation."""
        present = self.new.manifest.sources_by_identity()
        paths = defaultdict(list)
        for entry in self.old.manifest.sources:
            if (now := present.get(entry.identity)) is None:
                paths[entry.generation, "vanished"].append(entry.path)
            elif (now.group, now.path) in self.changed:
                paths[entry.generation, "changed"].append(now.path)
        reasons = defaultdict(list)
        for (generation, event), own in paths.items():
            reasons[generation].append(f"a source of its generation {event} ({_named(own)})")
        return reasons

    def _from_sources(self, old: ShardEntry, new: ShardEntry) -> list[str]:
        if not self.has_other_sources:
            return []
        then, now = self._ranges[0].get(old.path), self._ranges[1].get(new.path)
        if then is None or now is None:
            return [_OTHER_ROWS]
        changed = list(dict.fromkeys(part.path for part in now if (part.group, part.path) in self.changed))
        reasons = [f"it has rows of a source that changed ({_named(changed)})"] if changed else []
        if self._rows(then, 0) != self._rows(now, 1):
            reasons.append(_OTHER_ROWS)
        return reasons

    @cached_property
    def _ranges(self) -> list[dict[str, list[FileRange] | None]]:
        """For each version, the rows of each shard, where its plan is there and has them as ranges."""
        found = []
        for version in (self.old, self.new):
            plan = PlanFile.of_version(version.path)
            pairs = zip(version.shards, plan.iterations if plan else [], strict=False)
            found.append({shard.path: iteration.ranges for shard, iteration in pairs})
        return found

    @cached_property
    def _identities(self) -> list[dict[tuple[str, str], Identity]]:
        manifests = self.old.manifest, self.new.manifest
        return [{(entry.group, entry.path): entry.identity for entry in each.sources} for each in manifests]

    def _rows(self, ranges: list[FileRange], version: int) -> list[tuple[Identity | None, int, int]]:
        """Ranges in a form that stays the same when their files move."""
        return [(self._identities[version].get((part.group, part.path)), part.start, part.stop) for part in ranges]


def _is_harmless(setting: str, groups: Iterable[str]) -> bool:
    """A group's name may have dots, and a column may be called `files`, so the names of the groups are needed."""
    within = (setting.removeprefix(f"groups.{group}.") for group in groups)
    return bool(_HARMLESS.match(setting)) or any(map(_HARMLESS_IN_GROUP.fullmatch, within))


def _bears_on(setting: str, split: str) -> bool:
    """Whether a setting can change the shards of this split. The `shards` and `shuffle` of another split cannot."""
    other = re.match(r"splits\.(\w+)\.(shards|shuffle)\b", setting)
    return not other or other[1] == split


def _named(names: list[str]) -> str:
    return first_few(names, _MOST_NAMES)
