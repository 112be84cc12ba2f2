"""Metadata that says what values mean is kept, refused where files contradict each other, or named where it is lost."""

import json

import pyarrow as pa
import pyarrow.feather as feather
import pytest

import kit
import shardmix


def labelled(path, names, labels=(0, 1), nested=False, **more):
    feature = {"names": names, "_type": "ClassLabel"}
    feature = {"feature": {"tag": feature}, "_type": "List"} if nested else feature
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}} | more)}
    values = [[{"tag": label}] for label in labels] if nested else labels
    kit.write(path, pa.table({"label": values, "n": range(len(labels))}, metadata=metadata))


def features_of(result):
    from datasets import Features

    return Features.from_arrow_schema(result.table().schema)


def with_field(path, values, **metadata):
    field = pa.field("x", pa.array(values).type, metadata=metadata)
    kit.write(path, pa.table({"x": values}, pa.schema([field])))


@pytest.mark.parametrize("nested", [False, True])
def test_class_names_in_another_order(nested):
    labelled("a/0.parquet", ["cat", "dog"], nested=nested)
    labelled("b/0.parquet", ["dog", "cat"], nested=nested)
    message = kit.refusal({"a": "a", "b": "b"}, on_bad_file="skip")
    assert all(words in message for words in ("'label", "[cat, dog] in", "a/0.parquet", "[dog, cat] in", "b/0.parquet"))
    with pytest.raises(kit.InputError, match=r"(?s)\[dog, cat\].*columns="):
        shardmix.load(["a", "b"])
    assert shardmix.load(["a", "b"], columns=["n"]).height == 4


def test_each_group_can_derive_its_own_names():
    groups = {}
    for group, names in {"a": ["cat", "dog"], "b": ["dog", "cat"]}.items():
        labelled(f"{group}/0.parquet", names)
        derive = {"animal": "CASE WHEN label = 0 THEN '{}' ELSE '{}' END".format(*names)}
        groups[group] = {"files": group, "derive": derive}
    result = kit.checked(groups, exclude_columns=["label"], shuffle="none")
    assert result.column("animal") == ["cat", "dog", "dog", "cat"]
    assert "uses its values as they are stored" in result.summary


def test_class_names_outlive_other_differences():
    labelled("d/0.parquet", ["cat", "dog"], fingerprint="1")
    labelled("d/1.parquet", ["cat", "dog", "eel"], labels=[2], fingerprint="2")
    kit.write("d/2.parquet", {"n": [7]})
    result = kit.checked({"a": "d"}, schema="union")
    assert features_of(result)["label"].names == ["cat", "dog", "eel"]
    assert "metadata" not in result.summary


def test_class_names_that_only_some_files_have():
    labelled("d/0.parquet", ["cat", "dog"])
    kit.write("d/1.parquet", {"label": [5], "n": [0]})
    result = kit.run({"a": "d"})
    assert features_of(result)["label"].dtype == "int64"
    assert not result.table().schema.metadata
    assert "'label' has the class names [cat, dog]" in result.summary


def test_plain_features_that_differ_are_dropped_without_a_word():
    for number in "01":
        described = {"info": {"features": {"n": {"dtype": "int64", "_type": "Value"}}}, "fingerprint": number}
        kit.write(f"d/{number}.parquet", pa.table({"n": [1]}, metadata={"huggingface": json.dumps(described)}))
    result = kit.run({"a": "d"})
    assert not result.table().schema.metadata
    assert "metadata" not in result.summary


def test_units_and_other_metadata_of_a_field():
    with_field("d/0.parquet", [1.0], unit="GeV", note="old")
    with_field("d/1.parquet", [1.0], unit="GeV", note="new")
    with pytest.warns(UserWarning, match="'x' has the metadata 'note' old"):
        shardmix.load("d")
    with_field("d/2.parquet", [1000.0], unit="MeV")
    assert all(unit in kit.refusal({"a": "d"}) for unit in ("GeV in", "MeV in"))


def test_parameters_of_an_extension_type():
    for number, frequency in enumerate("MD"):
        extension = {"ARROW:extension:name": "my.period", "ARROW:extension:metadata": json.dumps({"freq": frequency})}
        with_field(f"d/{number}.parquet", [600], **extension)
    assert all(words in kit.refusal({"a": "d"}) for words in ('"M"', '"D"'))


def test_coordinate_systems():
    def geometry(path, code):
        geo = {"columns": {"shape": {"encoding": "WKB", "crs": {"id": {"authority": "EPSG", "code": code}}}}}
        kit.write(path, pa.table({"shape": [b"\x01"]}, metadata={"geo": json.dumps(geo)}))

    geometry("d/0.parquet", 3857)
    assert "the coordinate system EPSG:3857" in kit.run({"a": "d"}).summary
    geometry("d/1.parquet", 27700)
    assert "EPSG:27700" in kit.refusal({"a": "d"})


def tensors(path, kind):
    stored = pa.array([list(range(6))], getattr(kind, "storage_type", kind))
    kit.write(path, {"x": stored if stored.type == kind else pa.ExtensionArray.from_storage(kind, stored)})


@pytest.mark.parametrize(
    ("shape", "options", "words"), [([3, 2], {}, "shape=[3,2]"), ([2, 3], {"permutation": [1, 0]}, "permutation=[1,0]")]
)
def test_tensors_of_different_shapes(shape, options, words):
    tensors("d/0.parquet", pa.fixed_shape_tensor(pa.float32(), [2, 3]))
    tensors("d/1.parquet", pa.fixed_shape_tensor(pa.float32(), shape, **options))
    message = kit.refusal({"a": "d"})
    assert all(each in message for each in ("shape=[2,3]", words, "0.parquet", "1.parquet"))


def test_tensors_keep_their_shape_when_widened_or_say_so():
    tensors("d/0.parquet", pa.fixed_shape_tensor(pa.float32(), [2, 3]))
    tensors("d/1.parquet", pa.fixed_shape_tensor(pa.float64(), [2, 3]))
    column = kit.checked({"a": "d"}).table()["x"].combine_chunks()
    assert column.to_numpy_ndarray().tolist() == [[[0, 1, 2], [3, 4, 5]]] * 2
    tensors("d/2.parquet", pa.list_(pa.float32(), 6))
    assert "tensor of shape [2, 3]" in kit.run({"a": "d"}).summary


def ranked(order, values=pa.string()):  # noqa: B008
    return pa.table(
        {"c": pa.DictionaryArray.from_arrays(pa.array([1, 0], "int8"), pa.array(order, values), ordered=True)}
    )


def test_ordered_categories_of_several_files():
    kit.write("d/0.parquet", ranked(["lo", "hi"]))
    kit.write("d/1.parquet", ranked(["lo", "mid", "hi"]))
    result = kit.checked({"a": "d"}, shuffle="none")
    assert result.column("c") == ["hi", "lo", "mid", "lo"]
    assert result.table()["c"].chunk(0).dictionary.to_pylist() == ["lo", "mid", "hi"]
    kit.write("d/2.parquet", ranked(["hi", "lo"]))
    assert "['hi', 'lo'] in" in kit.refusal({"a": "d"})


def test_ordered_categories_of_large_strings_in_feather():
    feather.write_feather(ranked(["lo", "hi", "unused"], pa.large_string()), "a.feather")
    column = kit.checked({"a": "a.feather"}, shuffle="none").table()["c"]
    assert column.chunk(0).dictionary.to_pylist() == ["lo", "hi", "unused"]


def test_an_unnamed_index_that_is_not_a_row_number():
    kit.write("a.parquet", {"x": [1], "__index_level_0__": ["Berlin"]})
    assert "unnamed pandas index of string" in kit.run({"a": "a.parquet"}).summary


def test_a_named_index_that_pandas_stores_as_a_range():
    import pandas as pd

    frame = pd.DataFrame({"v": [1, 2, 3]}, pd.RangeIndex(101, 104, name="id"))
    frame.to_parquet("a.parquet")
    assert "the pandas index 'id'" in kit.run({"a": "a.parquet"}).summary
    frame.reset_index().to_parquet("a.parquet")
    result = kit.run({"a": "a.parquet"}, shuffle="none")
    assert (result.column(), "pandas index" in result.summary) == ([101, 102, 103], False)


@pytest.mark.parametrize("permutation", [None, [1, 0]])
def test_load_gives_tensors_their_shape(permutation):
    tensors("a.parquet", pa.fixed_shape_tensor(pa.float32(), [2, 3], permutation=permutation))
    expected = [[0, 3], [1, 4], [2, 5]] if permutation else [[0, 1, 2], [3, 4, 5]]
    assert shardmix.load("a.parquet", as_numpy=True).tolist() == [expected]


def test_a_matrix_in_another_order_than_was_asked_for():
    kit.write("a.parquet", {"x": [1], "y": [2]})
    with pytest.warns(UserWarning, match="order of the files.*x, y"):
        assert shardmix.load("a.parquet", columns=["y", "x"], as_numpy=True).tolist() == [[1, 2]]
