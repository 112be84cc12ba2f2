"""What the dataset card says to users of weaver and salt. `test_weaver_training` runs its command."""

import pytest

import kit

SPLITS = {"train": {"fraction": 0.6}, "validation": {"fraction": 0.2}, "val": {"fraction": 0.2, "shards": {"count": 2}}}


def card(**settings):
    return (kit.run(kit.numbered({"a": [60]}), columns=["id", "x"], **settings).path / "README.md").read_text()


def test_scalar_columns_get_a_command_with_one_split_for_each_flag():
    text = card(splits=SPLITS, shards={"count": 3})
    assert text.count("--data-val") == 1
    assert "/val/*.parquet'" in text
    assert "at most 2," in text
    assert not any(word in text for word in ("--data-test", "weight", "salt", "last fifth"))
    assert "last fifth" in card(output="only_train")


def test_nothing_to_train_on():
    assert "weaver" not in card(folds=2)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "cannot read"),
        ({"column": "my weight"}, "cannot read"),
        ({"column": "w"}, "weight_branches: [w]"),
        ({"mode": "resample"}, None),
    ],
)
def test_the_weight_is_named_only_if_weaver_can_read_it(settings, advice):
    text = card(reweight={"bins": {"x": [0, 50, 100]}} | settings)
    assert advice in text if advice else "weights" not in text
    assert ("weight_branches" in text) == (settings.get("column") == "w")


def test_an_export_is_explained_for_salt():
    text = card(export={"hdf5": {"datasets": {"jets": {"columns": ["id", "x"]}}}})
    assert all(f"`hdf5/{name}`" in text for name in ("SPLIT/*.h5", "norm_dict.yaml", "class_dict.yaml"))
