"""The steps of `shardmix init --weaver`, from the data config and the sources to the texts of two configs."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from shardmix.cli.weaver import arithmetic, our_config, selection, their_config, weights
from shardmix.cli.weaver.branches import Branches, find_sources
from shardmix.cli.weaver.data_config import DataConfig
from shardmix.cli.weaver.translator import Translator
from shardmix.cli.weaver.values import UntranslatableError
from shardmix.config import loading
from shardmix.errors import InputError

THEIR_FILE = "weaver.yaml"


class Conversion(NamedTuple):
    texts: dict[Path, str]  # of the files to write
    notes: list[str]


def convert(data_path: Path, patterns: dict[str, list[str]], output: str, file: Path) -> Conversion:
    """`patterns` are the globs of each group, and `file` is where our config will be."""
    their_file = file.parent / THEIR_FILE
    if their_file == file or os.path.lexists(their_file):
        raise InputError(
            f"The data config for the shards would overwrite {their_file}. Rename that file, or put both configs into "
            "another folder with --file FOLDER/shardmix.yaml."
        )
    data = DataConfig(data_path)
    for_network, for_weights = data.used_by_network(), data.used_by_weights()
    required = data.needs(for_network | for_weights)
    branches = Branches(data, patterns, find_sources(data, patterns, output))
    for name, user in required.items():
        if name not in data.variables:
            branches.require(name, user)
    observers = [name for name in data.options.observers if all(map(branches.has, _branches(data, {"": [name]})))]
    for_network["observers"] = observers

    translator = Translator(data.variables, branches.value)
    selected = selection.translate(data, translator)
    reweighting, weight_notes = _reweighting(selected, branches, translator)
    for_weaver = for_network if reweighting else for_network | for_weights

    used, stored = _branches(data, for_network | for_weights), _branches(data, for_weaver)
    ours = our_config.settings(branches, used, stored, selected, reweighting, output)
    loading.validate(ours)
    weight = reweighting.settings["column"] if reweighting else None
    theirs = their_config.settings(data, list(data.needs(for_weaver)), observers, weight)
    notes = [*selected.notes, *weight_notes, *_other_notes(branches, ours, observers)]
    texts = {
        file: our_config.text(ours, selected, data_path, file),
        their_file: their_config.text(data, file.name, theirs, notes),
    }
    return Conversion(texts, notes)


def _branches(data: DataConfig, uses: dict[str, list[str]]) -> list[str]:
    return [name for name in data.needs(uses) if name not in data.variables]


def _reweighting(
    selected: selection.Selection, branches: Branches, translator: Translator
) -> tuple[weights.Reweighting | None, list[str]]:
    """Our settings for the weights unless they are weaver's to make, and any notes on them."""
    given = branches.data.options.weights
    if given is None or given.use_precomputed_weights:
        return None, []
    try:
        reweighting = weights.translate(given, selected, branches, translator)
    except UntranslatableError as error:
        return None, [f"The weights are left to weaver, since {error}."]
    stored = "reweight_hists is used as it is, as under weaver's --no-remake-weights. Empty it to count anew."
    return reweighting, [stored] if given.reweight_hists else []


def _other_notes(branches: Branches, ours: dict[str, Any], observers: list[str]) -> list[str]:
    data, notes = branches.data, []
    sql = repr([ours.get(key) for key in ("where", "derive", "reweight")])
    if functions := arithmetic.rounded_functions(sql):
        notes.append(
            f"The last bits of {', '.join(functions)} depend on the library and the processor, also within weaver. "
            "A row that close to a cut or to the edge of a bin may fall on the other side."
        )
    if data.options.test_time_selection not in (None, "", data.options.selection):
        notes.append(
            "The test has a selection of its own, but the split test gets only a tenth of the rows that pass it. If "
            "that selection is what sets the test's rows apart, split by the same rule, as in test: {where: …}."
        )
    if absent := [name for name in data.options.observers if name not in observers]:
        notes.append(f"These observers are left out, since not every file has their branches: {', '.join(absent)}.")
    if ignored := data.ignored_keys():
        notes.append(f"weaver 0.5 ignores {', '.join(ignored)}, so no branch is kept for that.")
    if any(isinstance(group, dict) and "derive" in group for group in ours["groups"].values()):
        notes.append("The values of file_magic are now columns that each group derives. A new file gets its group's.")
    if data.options.preprocess.method.lower().startswith("auto") and not data.options.preprocess.params:
        notes.append(
            "weaver will standardise the inputs by a sample of the shards, which gives slightly other numbers."
        )
    if branches.has_nullable_lists(ours.get("columns", ())):
        notes.append(
            "The files declare their lists as nullable, and so will the shards. weaver pads such lists slowly."
        )
    return notes
