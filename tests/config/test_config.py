import json
from fractions import Fraction
from pathlib import Path

import jsonschema
import pytest
import yaml

import kit
from shardmix.config import loading, reference
from shardmix.errors import InputError


def load(text, base="groups: {a: data}\noutput: out\n"):
    Path("c.yaml").write_text(base + text)
    return loading.validate(loading.read_yaml(Path("c.yaml")))


@pytest.mark.parametrize(
    ("text", "rows"), [("1e6", 10**6), ("1_000_000", 10**6), ('"1000"', 1000), ("010", 10), ("2.5e3", 2500)]
)
def test_counts(text, rows):
    assert load(f"shards: {{rows: {text}}}").shards.rows == rows


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512 * 10**6), ("512 MiB", 2**29), ("0.5gb", 5 * 10**8), ("1e9", 10**9)]
)
def test_sizes(text, size):
    assert load(f"shards: {{size: {text}}}").shards.size == size


def test_decimals_are_exact():
    assert load("load_range: [0.1, 0.29]").load_range == (Fraction(1, 10), Fraction(29, 100))


def test_a_dumped_config_loads_as_itself():
    config = load("splits: {a: {fraction: 1/3}, b: {where: x > 1}}\nsettle: 2h\nreweight: null\nschema: union")
    assert loading.validate(json.loads(json.dumps(config.as_json()))).as_json() == config.as_json()
    assert config.settle == 7200


def test_names_that_yaml_would_convert():
    assert list(load("", "output: out\ngroups: {no: a, on: b, 2018: c, null: d}").groups) == [
        "no",
        "on",
        "2018",
        "null",
    ]


def test_an_override_replaces_the_measure_of_shards():
    merged = loading.merge([{"shards": {"size": "1GB", "multiple_of": 2}}, {"shards": {"count": 3}}])
    assert merged == {"shards": {"count": 3, "multiple_of": 2}}


def test_anchors_and_merges():
    config = load("", "output: o\ngroups:\n  a: &a {files: x, weight: 2}\n  b: {<<: *a, files: y}")
    assert (config.groups["b"].files, config.groups["b"].weight) == (["y"], 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shufle: none", "Did you mean 'shuffle'"),
        ("execution: {memroy: 1GB}", "execution: unknown key 'memroy'. Did you mean 'memory'"),
        ("seed: 1\nseed: 2", "line 4: the key 'seed' is repeated"),
        ("shuffle: random", "'ranges', 'global' or 'none'"),
        ("shards: 8", "such as {count: 200}"),
        ("shards: {count: 2, rows: 5}", "only one"),
        ("shards: {count: 1000001}", "limit is 1,000,000"),
        ("shards: {rows: 1.5}", "whole number"),
        ("shards: {rows: 1e999999999}", "should be a number"),
        ("shards: {size: big}", "a size such as"),
        ("load_range: [0.5, 0.2]", "from < to"),
        ("columns: [*]", "not valid YAML"),
        ("parquet: {compression: snappy, level: 3}", "no levels"),
        ("execution: {memory: 2000}", "300MB at least"),
        ("execution: {nodes: 2, iterations_per_job: 1}", "give one"),
        ("stratify: x", "needs shuffle: global"),
        ("shuffle: global\nstratify: x\nkeep_together: y", "divide the entities"),
        ("keep_together: y\nreweight: {bins: {x: [0, 1]}, mode: resample}", "divide the entities"),
        ("folds: 3\nreweight: {bins: {x: [0, 1]}}", "no folds"),
        ("update: append\ntotal_rows: 5", "total_rows"),
        ("splits: {a: {fraction: 0.7}, b: {fraction: 0.4}}", "more than 1"),
        ("splits: {../a: {fraction: 1}}", "names a folder"),
        ("x: &x [*x]", "contains itself"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError) as caught:
        load(text)
    assert message in str(caught.value)


def test_alias_bomb():
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 30)]
    with pytest.raises(InputError, match="limit"):
        load("\n".join(["k0: &k0 x", *levels]))


def test_too_many_files_and_shards():
    assert "1,000,000" in kit.refusal({"a": "f{0..99999999}.parquet"})
    kit.write("a.parquet", {"x": range(1_000_001)})
    assert "1,000,000" in kit.refusal({"a": "a.parquet"}, shards={"rows": 1})


def test_home_and_variables(monkeypatch, tmp_path):
    kit.numbered({"a": [3], "b": [4], "$LITERAL": [5]})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SCRATCH", str(tmp_path / "data"))
    groups = {"a": "~/data/a", "b": "$SCRATCH/b/*.parquet", "c": "data/$LITERAL/*.parquet"}
    assert len(kit.run(groups, output="${SCRATCH}/out").table()) == 12
    assert (tmp_path / "data/out/current").exists()
    assert "$NOWHERE, which is not set" in kit.refusal({"a": "$NOWHERE/a"})


def test_generated_files_are_current():
    for path, text in reference.generated(kit.ROOT).items():
        assert path.read_text() == text, "run `make docs`"


def test_json_schema_takes_the_shipped_configs_and_refuses_a_typo():
    schema = json.loads(reference.json_schema())
    for path in kit.ROOT.glob("config/**/*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"groups": {"a": "x"}, "output": "o", "sed": 1}, schema)


def test_the_conda_environment_has_the_pinned_versions():
    pinned = {line.partition(" ")[0] for line in (kit.ROOT / "envs/requirements-dev.txt").read_text().splitlines()}
    assert set(yaml.safe_load((kit.ROOT / "envs/shardmix.yaml").read_text())["dependencies"][-1]["pip"]) <= pinned


def test_hive_is_no_option_of_a_reader_and_its_default_changes_nothing():
    def config(read):
        return load("", f"output: o\ngroups: {{a: {{files: x, read: {{{read}}}}}}}")

    assert config("hive: pattern").as_json() == config("").as_json()
    assert config("hive: path, quote: none").groups["a"].read.options == {"quote": "none"}
