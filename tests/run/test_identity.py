"""A published row never changes its split, whatever happens to other files or to its own folder."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import kit
from shardmix.errors import InputError

HALVES = {"splits": {"train": {"fraction": 0.5}, "val": {"fraction": 0.5}}}
BOTH = {"g": ["a/*.parquet", "b/*.parquet"]}


def put(path, first, rows=40, unit="ms", width="float32"):
    ids = np.arange(first, first + rows)
    columns = {"id": ids, "t": pa.array(ids, pa.timestamp("ms")).cast(pa.timestamp(unit))}
    kit.write(path, columns | {"x": (ids % 3 / 10).astype("float32").astype(width)}, compression="none")


def splits_of(result):
    return {row: split for split in result.manifest["splits"] for row in result.column(split=split)}


def names_of(result):
    return {os.path.relpath(source["path"]): source["name"] for source in result.manifest["sources"]}


@pytest.mark.parametrize("update", ["rebuild", "append"])
def test_a_new_file_with_a_published_name(update):
    options = HALVES | {"update": update, "shards": {"rows": 5}}
    put("a/part-0.parquet", 0)
    put("b/part-1.parquet", 100)
    before = splits_of(kit.run(BOTH, **options))
    put("a/part-1.parquet", 200)
    result = kit.checked(BOTH, **options)
    assert before.items() < splits_of(result).items()
    assert names_of(result)["b/part-1.parquet"] == "part-1.parquet"
    assert names_of(result)["a/part-1.parquet"] == "a/part-1.parquet"


def test_names_outlast_reordering_leaving_and_returning():
    put("a/f.parquet", 0)
    put("b/f.parquet", 100)
    put("a/other.parquet", 200)
    first = kit.run(BOTH, **HALVES)
    assert names_of(first) == {
        "a/f.parquet": "f.parquet",
        "b/f.parquet": "b/f.parquet",
        "a/other.parquet": "other.parquet",
    }
    before = splits_of(first)
    assert splits_of(kit.run({"g": BOTH["g"][::-1]}, **HALVES)) == before
    os.rename("a/f.parquet", "away")
    assert splits_of(kit.run(BOTH, allow_shrink=True, **HALVES)).items() < before.items()
    put("c/f.parquet", 300)
    three = {"g": ["c", *BOTH["g"]]}
    kit.run(three, **HALVES)
    os.rename("away", "a/f.parquet")
    assert before.items() < splits_of(kit.checked(three, **HALVES)).items()


def test_a_name_outlasts_the_removal_of_its_pattern():
    put("a/f.parquet", 0)
    put("b/g.parquet", 100)
    before = splits_of(kit.run(BOTH, **HALVES))
    put("b/f.parquet", 200)
    before |= splits_of(kit.run({"g": "b/*.parquet"}, **HALVES))
    assert splits_of(kit.checked(BOTH, **HALVES)) == before


def test_a_file_that_vanishes_is_missed_although_its_name_arrives_elsewhere():
    put("a/other.parquet", 0)
    put("b/other2.parquet", 300)
    put("b/f.parquet", 100)
    kit.run(BOTH)
    os.unlink("b/f.parquet")
    put("a/f.parquet", 200)
    assert "b/f.parquet has vanished" in kit.refusal(BOTH)


def test_clashing_folders_are_renamed_and_reordered_at_once():
    put("a/f.parquet", 0)
    put("b/f.parquet", 100)
    before = splits_of(kit.run(BOTH, **HALVES))
    os.rename("a", "y")
    os.rename("b", "x")
    result = kit.checked({"g": ["x", "y"]}, **HALVES)
    assert (splits_of(result), result.written) == (before, 0)


def test_a_wider_pattern_a_subfolder_and_a_link_change_no_name():
    put("d/2023/f.parquet", 0)
    before = splits_of(kit.run({"g": "d/2023"}, **HALVES))
    assert splits_of(kit.run({"g": "d"}, **HALVES)) == before
    os.rename("d/2023", "d/archive")
    assert splits_of(kit.run({"g": "d"}, **HALVES)) == before
    os.link("d/archive/f.parquet", "d/alias.parquet")
    put("d/2023/f.parquet", 100)
    after = splits_of(kit.checked({"g": "d"}, **HALVES))
    assert (before.items() < after.items(), len(after)) == (True, 80)


def test_hive_values_do_not_depend_on_a_clash():
    put("d/year=2023/part-0.parquet", 0)
    put("d/year=2024/part-0.parquet", 100)
    put("d/year=2024/part-1.parquet", 200)
    files = ["d/year=2023", "d/year=2024"]
    assert "year" not in kit.checked({"g": files}, schema="union").table().column_names
    whole = {"g": {"files": files, "read": {"hive": "path"}}}
    result = kit.checked(whole, where="year = '2024'")
    assert sorted(result.column()) == [*range(100, 140), *range(200, 240)]
    os.rename("d/year=2024", "d/year=2025")
    whole["g"]["files"] = ["d/year=2023", "d/year=2025"]
    kit.run(whole)
    os.rename("d/year=2025", "d/year=2026")
    whole["g"]["files"] = ["d/year=2023", "d/year=2026"]
    assert set(kit.checked(whole).column("year")) == {"2023", "2026"}


@pytest.mark.parametrize("update", ["rebuild", "append"])
@pytest.mark.parametrize(
    ("wider", "options"),
    [
        ({"unit": "us"}, HALVES | {"split_key": "t"}),
        ({"unit": "us"}, HALVES | {"split_key": "k", "derive": {"k": "CAST(t AS BIGINT)"}}),
        ({"width": "float64"}, {"where": "x > 0.1"}),
        ({"width": "float64"}, {"splits": {"train": {"where": "x <= 0.1"}, "val": {"where": "x > 0.1"}}}),
    ],
)
def test_a_wider_type_that_would_move_rows_is_refused(update, wider, options):
    options = options | {"update": update, "columns": ["id"], "shards": {"rows": 5}}
    put("d/0.parquet", 0)
    before = splits_of(kit.run({"g": "d"}, **options))
    put("d/1.parquet", 100, **wider)
    message = kit.refusal({"g": "d"}, **options)
    assert "would move published rows" in message
    assert ("timestamp[ms] to timestamp[us]" if "unit" in wider else "float to double") in message
    assert kit.checked({"g": "d"}, **options | {"output": "other"}).files()
    put("d/1.parquet", 100)
    assert before.items() < splits_of(kit.checked({"g": "d"}, **options)).items()


@pytest.mark.parametrize("update", ["rebuild", "append"])
def test_a_wider_type_that_moves_no_row_is_taken(update):
    options = HALVES | {"update": update, "columns": ["id"], "where": "x < 0.15", "shards": {"rows": 5}}
    put("d/0.parquet", 0)
    first = kit.run({"g": "d"}, **options)
    before, contents = splits_of(first), first.contents()
    put("d/1.parquet", 100, width="float64")
    result = kit.checked({"g": "d"}, **options)
    assert before.items() < splits_of(result).items()
    assert update == "rebuild" or contents.items() < result.contents().items()
    assert "published shard" not in result.summary


def test_a_narrower_type_is_refused_too():
    options = HALVES | {"split_key": "t", "allow_shrink": True}
    put("d/0.parquet", 0)
    put("d/1.parquet", 100, unit="us")
    kit.run({"g": "d"}, **options)
    os.unlink("d/1.parquet")
    assert "timestamp[us] to timestamp[ms]" in kit.refusal({"g": "d"}, **options)


def test_a_text_file_that_turns_keys_into_text_is_refused():
    Path("d").mkdir()
    Path("d/0.csv").write_text("id,k\n" + "".join(f"{n},{n}\n" for n in range(40)))
    kit.run({"g": "d"}, split_key="k", **HALVES)
    Path("d/1.csv").write_text("id,k\n100,007\n")
    assert "'k' from int64 to string" in kit.refusal({"g": "d"}, split_key="k", **HALVES)


def test_append_refuses_a_type_that_renames_strata():
    options = {"update": "append", "stratify": "s", "shuffle": "global", "columns": ["id"], "shards": {"rows": 5}}
    kit.write("d/0.parquet", {"id": range(20), "s": pa.array([1, 2] * 10, pa.int8())})
    kit.run({"g": "d"}, **options)
    kit.write("d/1.parquet", {"id": range(20, 40), "s": [1.0, 2.0] * 10})
    assert "update=rebuild" in kit.refusal({"g": "d"}, **options)
    assert len(kit.checked({"g": "d"}, **options | {"update": "rebuild"}).table()) == 40


class SuccessiveRuns(RuleBasedStateMachine):
    """Files arrive, widen, clash, move and vanish. The oracle is the split in which each row was first seen."""

    def __init__(self):
        super().__init__()
        self.home = os.getcwd()
        os.chdir(tempfile.mkdtemp(dir=self.home))
        self.folders, self.files, self.away = ["a", "b"], {}, {}
        self.seen, self.count = {}, 0

    def teardown(self):
        os.chdir(self.home)

    @initialize(update=st.sampled_from(["rebuild", "append"]), key=st.sampled_from([None, "t"]))
    def start(self, update, key):
        self.options = HALVES | {"update": update, "split_key": key, "columns": ["id"], "shards": {"rows": 8}}
        self.options |= {"allow_shrink": True, "where": "x < 0.15" if key else None}
        for folder in self.folders:
            self.add(f"{folder}/anchor.parquet")

    def add(self, path, **types):
        self.count += 1
        put(path, 100 * self.count, **types)
        self.files[path] = 100 * self.count

    def free_paths(self):
        paths = [f"{folder}/part-{number}.parquet" for folder in self.folders for number in range(3)]
        return [path for path in paths if path not in self.files and path not in self.away]

    def parts(self):
        return sorted(path for path in self.files if "part" in path)

    @precondition(free_paths)
    @rule(data=st.data(), types=st.sampled_from([{}, {}, {"unit": "us"}, {"width": "float64"}]))
    def arrive(self, data, types):
        self.add(data.draw(st.sampled_from(self.free_paths())), **types)

    @precondition(parts)
    @rule(data=st.data())
    def vanish(self, data):
        path = data.draw(st.sampled_from(self.parts()))
        self.away[path] = self.files.pop(path)
        os.rename(path, f"away-{self.away[path]}")

    @precondition(lambda self: self.away)
    @rule(data=st.data())
    def come_back(self, data):
        path = data.draw(st.sampled_from(sorted(self.away)))
        self.files[path] = self.away.pop(path)
        os.rename(f"away-{self.files[path]}", path)

    @rule()
    def reorder(self):
        self.folders.reverse()

    @rule(copy=st.booleans())
    def move_a_folder(self, copy):
        self.count += 1
        old, new = self.folders[0], f"moved{self.count}"
        (shutil.copytree if copy else os.rename)(old, new)
        self.folders[0] = new
        self.files, self.away = (
            {p.replace(f"{old}/", f"{new}/"): n for p, n in d.items()} for d in (self.files, self.away)
        )

    @precondition(parts)
    @rule(data=st.data())
    def move_a_file(self, data):
        old = data.draw(st.sampled_from(self.parts()))
        for new in [path for path in self.free_paths() if Path(path).name == Path(old).name]:
            os.rename(old, new)
            self.files[new] = self.files.pop(old)

    @invariant()
    def no_row_changes_its_split(self):
        groups, options = {"g": self.folders}, self.options
        try:
            try:
                result = kit.run(groups, **options)
            except InputError as error:
                if "update=rebuild" not in str(error):
                    raise
                result = kit.run(groups, **options | {"update": "rebuild"})
        except InputError as error:
            if "would move published rows" not in str(error):
                raise
            return
        rows = [(row, split) for split in HALVES["splits"] for row in result.column(split=split)]
        assert len(rows) == len(dict(rows))
        assert [row for row, split in rows if self.seen.setdefault(row, split) != split] == []
        present = {row for first in self.files.values() for row in range(first, first + 40)}
        present = {row for row in present if row % 3 < 2 or not options["where"]}
        assert set(dict(rows)) <= present
        assert len(present) - len(rows) < (16 if options["update"] == "append" else 1)


TestSuccessiveRuns = SuccessiveRuns.TestCase
TestSuccessiveRuns.settings = settings(max_examples=settings.default.max_examples // 5, stateful_step_count=9)


def test_a_rewritten_file_cannot_change_the_type_of_the_key():
    put("a/0.parquet", 0)
    kit.run({"g": "a"}, split_key="t", **HALVES)
    put("a/0.parquet", 0, unit="us")
    assert "would move published rows" in kit.refusal({"g": "a"}, split_key="t", **HALVES)
    os.rename("a/0.parquet", "a/1.parquet")
    assert "may now be in another split" in kit.run({"g": "a"}, split_key="t", allow_shrink=True, **HALVES).summary


def test_a_file_that_moves_and_changes_at_once_gets_a_warning():
    put("d/new/p.parquet", 0)
    kit.run({"g": "d"}, **HALVES)
    put("e/old/p.parquet", 0, rows=50)
    assert "counts as a new file" in kit.run({"g": "e"}, **HALVES).summary


def test_a_rebuild_follows_a_renamed_hive_folder_that_append_could_not():
    put("d/label=cat/p.parquet", 0)
    kit.run({"g": "d"}, update="append")
    os.rename("d/label=cat", "d/label=dog")
    assert "update=rebuild" in kit.run({"g": "d"}, update="append").summary
    result = kit.checked({"g": "d"}, update="rebuild")
    assert (set(result.column("label")), "update=rebuild" in result.summary) == ({"dog"}, False)
