"""The checks of settings that are each valid, and may not go together. `Config` ends its validation with these."""

import re
from typing import TYPE_CHECKING

from shardmix.config.base import refuse
from shardmix.errors import did_you_mean

if TYPE_CHECKING:
    from shardmix.config.model import Config

MAX_HISTOGRAMS = 20
MAX_HISTOGRAM_BINS = 500


def check(config: "Config") -> None:
    """Raise a ValueError for the first problem."""
    _check_groups_and_output(config)
    _check_splits(config)
    _check_stratify_and_keep_together(config)
    _check_dedupe(config)
    _check_measure(config)
    _check_reweight(config)
    _check_upsampling(config)
    _check_histograms(config)


def _check_groups_and_output(config: "Config") -> None:
    refuse(not config.groups, "groups is empty: name at least one, such as groups: {QCD: data/QCD_*.parquet}")
    refuse("://" in config.output + (config.execution.scratch or ""), "output and scratch must be on a disk")
    config.access_by_origin()
    bare = [name for name, group in config.groups.items() if not group.weight]
    refuse(config.weighted and bare, f"give a weight to all groups or none. These have none: {', '.join(bare)}")
    appends = config.grows and config.total_rows != "auto"
    refuse(appends, f"update: {config.update} cannot keep a fixed total_rows: remove one of them")


def _check_splits(config: "Config") -> None:
    refuse(config.folds and config.splits, "give splits or folds, not both")
    refuse(config.folds and not 2 <= config.folds <= 1000, "folds goes from 2 to 1,000")
    refuse(config.split_key and not (config.folds or config.splits), "split_key needs splits or folds")
    for name in config.all_splits:
        valid = re.fullmatch(r"\w+", name, re.ASCII)
        refuse(not valid, f"the split '{name}' names a folder: use only letters, digits and _")
    total = sum(split.fraction or 0 for split in config.all_splits.values())
    refuse(total > 1, f"the fractions of the splits add up to {float(total):g}, which is more than 1")
    natural = all(split.natural for split in config.all_splits.values())
    refuse(natural and config.total_rows != "auto", "total_rows has no effect when every split is natural")


def _check_stratify_and_keep_together(config: "Config") -> None:
    shuffles = {config.shuffle_of(split) for split in config.all_splits.values()}
    refuse(config.stratify and "global" not in shuffles, "stratify needs shuffle: global")
    refuse(config.stratify and config.cuts != "rows", f"stratify needs cuts: rows, not {config.cuts}")
    if config.keep_together:
        refuse(config.stratify, "stratify would divide the entities of keep_together: remove one of them")
        drops_rows = config.resamples or config.upsamples
        refuse(drops_rows, "resampling would divide the entities of keep_together: use reweight.mode: column")
        refuse(config.cuts == "weaver", "cuts: weaver would divide the entities of keep_together: use cuts: rows")


def _check_dedupe(config: "Config") -> None:
    for name in config.dedupe or ():
        refuse(config.dedupe and config.dedupe.count(name) > 1, f"dedupe names '{name}' twice")


def _check_measure(config: "Config") -> None:
    if config.measure is None:
        refuse(config.total, "total counts a measure: give one, or use total_rows")
        return
    refuse(config.total_rows != "auto", "with measure, give total instead of total_rows")
    refuse(config.total and config.grows, f"update: {config.update} cannot keep a fixed total: remove one of them")
    natural = all(split.natural for split in config.all_splits.values())
    refuse(config.total and natural, "total has no effect when every split is natural")
    refuse(config.cuts != "rows", f"cuts: {config.cuts} counts rows, and not the measure: remove one of them")
    for split in config.all_splits.values():
        by_measure = config.shuffle_of(split) != "global" or config.grows
        refuse(
            by_measure and (split.shards or config.shards).rows,
            "shards of equal measure have no fixed number of rows: give shards.count or shards.size instead",
        )


def _check_reweight(config: "Config") -> None:
    if config.reweight is None:
        return
    refuse("train" not in config.all_splits, "reweight takes its histograms from a split called train, so no folds")
    classes = list(config.reweight.classes or config.groups)
    named = [*config.reweight.class_weights, *([] if config.reweight.target == "flat" else [config.reweight.target])]
    named += config.reweight.table or ()
    for name in named:
        refuse(name not in classes, f"reweight has no class '{name}'. {did_you_mean(name, classes)}")
    if config.reweight.table is not None:
        lacking = [name for name in classes if name not in config.reweight.table]
        refuse(lacking, f"reweight.table has no weights for these classes: {', '.join(lacking)}")
    refuse(
        config.resamples and config.weighted and config.reweight.classes,
        "group weights would undo the resampling of classes: use reweight.class_weights instead",
    )


def _check_upsampling(config: "Config") -> None:
    if not (config.reweight and config.upsamples):
        return
    mode, splits = "reweight.mode: upsample", [split for split in config.all_splits.values() if not split.natural]
    refuse(not splits, f"{mode} has no effect when every split is natural")
    refuse(config.grows, f"{mode} counts all rows at once, so it cannot append: use another mode")
    refuse(config.measure, f"{mode} counts rows, and not the measure: remove one of them")
    refuse(config.cuts != "rows", f"{mode} needs cuts: rows, not {config.cuts}")
    is_in_order = any(config.shuffle_of(split) == "none" for split in splits)
    refuse(is_in_order, f"{mode} cannot keep rows in order: use another shuffle, or make that split natural")
    has_epochs = any(group.max_epochs for group in config.groups.values())
    refuse(has_epochs, f"{mode} is limited by reweight.max_repeats: remove max_epochs")
    twice = config.weighted and config.reweight.class_weights
    refuse(twice, f"under {mode}, the groups' weights and class_weights both set the sizes: remove one of them")


def _check_histograms(config: "Config") -> None:
    refuse(len(config.histograms) > MAX_HISTOGRAMS, f"histograms takes at most {MAX_HISTOGRAMS} columns")
    for name, edges in config.histograms.items():
        too_many = len(edges or ()) - 1 > MAX_HISTOGRAM_BINS
        refuse(too_many, f"histograms.{name} has too many bins: the limit is {MAX_HISTOGRAM_BINS}")
