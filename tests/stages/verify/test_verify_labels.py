"""`verify --deep` on entities, strata and split keys: it fails on what is wrong, and on nothing else."""

import contextlib
import shlex
import tempfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from test_verify import forge

import kit
from shardmix.errors import InputError, ShardmixError
from shardmix.memory import budget
from shardmix.model import versions
from shardmix.stages.scan.entity_runs import EntityRuns
from shardmix.stages.schedule import per_file
from shardmix.stages.verify.deep import DeepCheck

BROKEN = (
    r"divided, incomplete or out of order, such as the one that starts at row \d+ of .*: see row \d+ of train/shard"
)
ENTITY = {"derive": {"e": "CAST(FLOOR(id / 4) AS BIGINT)"}, "keep_together": "e", "shards": {"count": 3}}


def fails(message):
    with pytest.raises(ShardmixError, match=message):
        kit.deep()


def deep_with_room_for(size):
    """A deep check whose jobs may hold only so many bytes. Gives the jobs and the summary."""
    check = DeepCheck(versions.resolve("out"), {}, kit.SITE)
    check.sizing = replace(check.sizing, limit=budget.limit_for(size), nodes=2)
    return kit.drive(check)


def swap_between_shards(shards):
    shards[0][1], shards[1][1] = shards[1][1], shards[0][1]


def swap_within_an_entity(shards):
    shards[1][0], shards[1][1] = shards[1][1], shards[1][0]


def move_the_last_row_on(shards):
    shards[1].insert(0, shards[0].pop())


def interleave(shards):
    shards[2].insert(1, shards[2].pop())


@pytest.mark.parametrize("fault", [swap_between_shards, swap_within_an_entity, move_the_last_row_on, interleave])
@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": "none"},
        {"exclude_columns": ["e"], "where": "id % 4 <> 2"},
        {"shuffle": "global", "total_rows": 150},
        {"total_rows": 36},
    ],
    ids=["plain", "key not kept", "repeats", "subset"],
)
def test_broken_entities(options, fault):
    forge(kit.run(kit.numbered({"a": [22, 1, 37]}), **ENTITY, **options), fault)
    fails(BROKEN)


def test_the_message_names_the_rows():
    forge(kit.checked(kit.numbered({"a": [24]}), shuffle="none", **ENTITY), swap_within_an_entity)
    fails(r"1 entity is .* starts at row 8 of .*f0.parquet: see row 0 of train/shard-000001.parquet")


@pytest.mark.parametrize("place", [0, 1, -1])
@pytest.mark.parametrize("total_rows", [24, 84])
def test_a_partial_entity_where_any_row_may_be_missing(total_rows, place):
    def drop_a_row(shards):
        shard = next(shard for shard in shards if times[shard[place]["id"]] == max(times.values()))
        shard.pop(place)

    result = kit.checked(kit.numbered({"a": [48]}), total_rows=total_rows, **ENTITY)
    times = Counter(result.column())
    forge(result, drop_a_row)
    fails(BROKEN)


def test_an_entity_that_load_range_divides(monkeypatch):
    monkeypatch.setattr(EntityRuns, "check", lambda self: None)  # a run would refuse
    kit.run(kit.numbered({"a": [40]}), load_range=[0, 0.75], **ENTITY)
    fails("1 entity is .* starts at row 28 of")


def test_a_waiting_row_in_place_of_a_published_one():
    options = ENTITY | {"update": "append", "shuffle": "none", "shards": {"rows": 8}}
    kit.run(kit.numbered({"a": [8]}), **options)
    result = kit.checked(kit.numbered({"a": [12]}, start=8, first_file=1), **options)
    assert result.column() == list(range(16))
    forge(result, lambda shards: shards[1][-1].update(id=16, e=4, x=16 * 7919 % 1000 / 10, hits=[]))
    fails("2 entities are")


def test_equal_rows_in_one_entity_are_traced():
    kit.write("a.parquet", {"q": [1] * 4 + [2] * 4})
    result = kit.run({"a": "a.parquet"}, keep_together="q", shards={"count": 2})
    assert len(kit.deep()) == 1
    forge(result, swap_between_shards)
    fails("2 entities are")


def test_equal_rows_in_several_entities_are_reported_and_leave_gaps():
    kit.write("a.parquet", {"q": [1, 1, 1, 2, 2, 2], "x": [1, 0, 2, 3, 0, 4]})
    options = {"keep_together": "q", "columns": ["x"]}
    result = kit.run({"a": "a.parquet"}, **options)
    assert "checked without 2 rows" in kit.deep()[1]
    forge(result, lambda shards: shards[0].insert(0, shards[0].pop(1)))
    fails("1 entity is")
    kit.run({"a": "a.parquet"}, provenance=True, **options)
    assert len(kit.deep()) == 1


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([0.0, -0.0, 0.0, 1.5], pa.float32()),
        pa.array(["a", "a", "a", "b"]).dictionary_encode(),
        pa.array([b"a", b"a", b"a", b"b"], pa.binary(1)),
        pa.array([True, True, True, False]),
        pa.array([1, 1, 1, 2], pa.timestamp("s", "UTC")),
        pa.array([1, 1, 1, 2], pa.time32("s")),
        pa.array([1, 1, 1, 2], pa.decimal128(9, 2)),
    ],
    ids=lambda keys: str(keys.type),
)
def test_types_of_keys(keys):
    kit.write("a.parquet", {"id": range(4), "q": keys})
    result = kit.checked({"a": "a.parquet"}, keep_together="q", shuffle="none")
    forge(result, lambda shards: shards[0].insert(0, shards[0].pop(1)))
    fails("1 entity is")


def test_little_memory_makes_more_shares_and_leaves_out_a_huge_entity():
    kit.write("a.parquet", {"id": range(900), "q": [0] * 300 + [n // 5 + 1 for n in range(600)]})
    result = kit.run({"a": "a.parquet"}, keep_together="q", shuffle="none", shards={"count": 3})
    jobs, summary = deep_with_room_for(60_000)
    assert [job.steps > 2 for job in jobs if job.rule == "compare"] == [True] * 4
    assert "1 entity is too large" in summary[1]
    assert len(deep_with_room_for(600_000)[1]) == 1
    forge(result, lambda shards: [shard.reverse() for shard in shards[1:]])
    with pytest.raises(ShardmixError, match="120 entities are"):
        deep_with_room_for(60_000)


def strata(values, **options):
    """Two groups of 60 rows, whose column `s` runs through these values."""
    for number, group in enumerate("ab"):
        kit.write(f"{group}.parquet", {"id": range(60 * number, 60 * number + 60), "s": values * (60 // len(values))})
    options = {"stratify": "s", "shuffle": "global", "shards": {"count": 3}} | options
    return kit.checked({group: f"{group}.parquet" for group in "ab"}, **options)


def trade(times, give, take):
    """Trade rows of the first shard for rows of the second. `give` and `take` are (group, stratum) by number."""

    def change(shards):
        places = [
            [place for place, row in enumerate(shard) if (row["id"] // 60, row["id"] % 3) == wanted][:times]
            for shard, wanted in zip(shards, (give, take), strict=False)
        ]
        for first, second in zip(*places, strict=True):
            shards[0][first], shards[1][second] = shards[1][second], shards[0][first]

    return change


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["x", None, "y"], {}),
        ([0.5, float("nan"), None], {"columns": ["id"]}),
        ([1, 2, 3], {"derive": {"t": "s * 2"}, "stratify": "t", "exclude_columns": ["s", "t"], "total_rows": 90}),
    ],
    ids=["kept", "not kept", "derived, in a subset"],
)
def test_missed_strata(values, options):
    forge(strata(values, **options), trade(3, (0, 0), (0, 1)))
    fails(r"stratify: 8 shares missed .* train/shard-00000[01].parquet has \d+ rows.* of .*[ab].parquet")


def test_a_share_may_be_missed_by_one_row():
    result = strata([1, 2, 3], shards={"count": 2})
    forge(result, trade(1, (0, 0), (0, 1)))
    assert kit.deep()[0].startswith("OK")
    forge(result, trade(1, (1, 0), (1, 1)))
    fails(r"4 shares missed .* has (18|22) rows with the value .* its share is 20\.00")


def test_strata_within_groups():
    result = strata([1, 2, 3], shards={"count": 2})
    forge(result, trade(2, (0, 0), (0, 1)))
    forge(result, trade(2, (1, 1), (1, 0)))
    fails(r"8 shares missed .* has (8|12) rows of '[ab]' with the value .* its share is 10\.00")


def test_rows_that_are_not_traced_cast_doubt_only_on_their_own_strata():
    kit.write("a.parquet", {"id": [*range(60), *[-1] * 60], "s": [0, 1, 2] * 20 + [3, 4] * 30})
    result = kit.run({"a": "a.parquet"}, stratify="s", shuffle="global", shards={"count": 2}, columns=["id"])
    assert "checked without 60 rows" in kit.deep()[1]
    forge(result, trade(2, (0, 0), (0, 1)))
    fails("8 shares missed")


def test_columns_that_each_group_derives_in_its_own_way():
    files = kit.numbered({"a": [30], "b": [30]})
    expressions = {"a": "CAST(id % 7 - 3 AS TINYINT)", "b": "id % 7 - 3"}
    groups = {name: {"files": files[name], "derive": {"k": text}} for name, text in expressions.items()}
    kit.checked(groups, stratify="k", shuffle="global", shards={"count": 2})
    kit.checked(groups, keep_together="k", shuffle="global", folds=2)


def test_a_key_in_two_splits(monkeypatch):
    monkeypatch.setattr(per_file, "key_jobs", lambda *_: [])  # a run would refuse
    kit.write("a.parquet", {"id": range(4), "user": pa.array([1, 2, 3, 4], pa.int8())})
    kit.write("b.parquet", {"id": range(4, 8), "user": [5, 6, 2, 7]})
    splits = {"train": {"where": "id < 4"}, "val": {"where": "id >= 4"}}
    kit.run({"a": "a.parquet", "b": "b.parquet"}, splits=splits, split_key="user", columns=["id"])
    fails(r"1 key in more than one split, such as .* row 1 of .*a.parquet in 'train' and row 2 of .*b.parquet in 'val'")


@pytest.mark.workflow
def test_the_real_command_with_the_memory_that_is_advised():
    kit.write("a.parquet", {"id": range(500_001), "q": [0] * 500_000 + [1]})
    splits = {"train": {"where": "q = 0"}, "val": {"where": "q = 1"}}
    result = kit.run({"a": "a.parquet"}, keep_together="q", splits=splits, execution={"memory": "400MB"})
    forge(result, lambda shards: shards[0].reverse())
    advice = shlex.split(kit.deep()[1].partition("as in ")[2].rstrip("."))
    assert "1 entity is divided" in kit.command("shardmix", "verify", "out", "--deep", *advice, code=1).stderr


SPLITS = [
    {},
    {"folds": 2, "split_key": "e"},
    {"splits": {"train": {"where": "e % 3 > 0"}, "val": {"where": "e % 3 = 0", "shuffle": "none"}}, "split_key": "e"},
]


def write_files(group, lengths, first_file, start):
    """Entities run across files, and the groups have the same keys. `few` and `bit` recur in many entities."""
    for index, length in enumerate(lengths, first_file):
        ids = np.arange(start, start + length)
        columns = {"id": ids + 1000 * "ab".index(group), "e": ids // 3, "s": ids * ids % 5}
        columns |= {"few": np.where(ids % 4, ids, 0), "bit": ids % 2}
        kit.write(f"{group}/{index}.parquet", columns)
        start += length


@st.composite
def cases(draw):
    together = {"keep_together": "e", "shuffle": draw(st.sampled_from(["ranges", "global", "none"]))}
    together["cuts"] = draw(st.sampled_from(["rows", "rows", "catboost", "catboost_old"]))
    stratified = {"stratify": draw(st.sampled_from(["s", "odd"])), "shuffle": "global"}
    options = draw(st.sampled_from([together, stratified])) | draw(st.sampled_from(SPLITS))
    options |= {"derive": {"odd": "s % 2"}, "shards": {"count": draw(st.integers(1, 4))}}
    options |= draw(st.sampled_from([{}, {"update": "append"}, {"total_rows": draw(st.integers(30, 300))}]))
    options |= draw(
        st.sampled_from([{}, {"where": "s <> 1"}, {"load_range": [0, 0.5]} if "stratify" in options else {}])
    )
    if kept := draw(st.sampled_from([None, "id", "few", "bit"])):
        options |= {"columns": [kept], "exclude_columns": ["odd"]}
    lengths = st.lists(st.integers(12, 40), min_size=1, max_size=3)
    files = {group: draw(lengths) for group in "ab"[: draw(st.integers(1, 2))]}
    weights = {group: draw(st.integers(1, 4)) for group in files} if draw(st.booleans()) else {}
    return files, weights, options


@settings(max_examples=settings().max_examples // 2)
@given(cases())
def test_no_false_alarm(case):
    files, weights, options = case
    groups = {group: {"files": group, "weight": weights.get(group)} for group in files}
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        try:
            for group, lengths in files.items():
                write_files(group, lengths, 5, 0)
            kit.run(groups, **options)
            if "update" in options:
                for group, lengths in files.items():
                    write_files(group, [*lengths, 17], 0, 300)  # their names come before the old ones
                kit.run(groups, **options)
        except InputError as error:
            assume(not any(words in str(error) for words in ("too few", "not enough", "no rows", "No row")))
            raise
        summary = deep_with_room_for(100_000)[1]
        assert summary[0].startswith("OK")
        assert len(summary) == 1 or options["columns"] in (["few"], ["bit"])
