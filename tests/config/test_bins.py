"""Bins as ranges, and the settings of `reweight` that exclude each other."""

import numpy as np
import pytest

from shardmix.config import loading
from shardmix.config.shaping import shaping
from shardmix.errors import InputError


def config(bins=(0, 1), reweight=None, **settings):
    reweight = {"bins": {"x": bins if isinstance(bins, dict) else list(bins)}} | (reweight or {})
    return loading.validate({"groups": {"a": "a"}, "output": "out", "reweight": reweight} | settings)


def edges(bins):
    return [float(edge) for edge in config(bins).reweight.bins["x"]]


def test_ranges_give_numpys_edges():
    np.testing.assert_allclose(edges({"from": "-2.5", "to": 2.5, "count": 7}), np.linspace(-2.5, 2.5, 8), rtol=1e-15)
    logarithmic = edges({"from": 200, "to": 2500, "count": 14, "scale": "log"})
    np.testing.assert_allclose(logarithmic, np.geomspace(200, 2500, 15), rtol=1e-11)
    assert (logarithmic[0], logarithmic[-1]) == (200, 2500)
    assert edges({"from": 1, "to": 1000, "count": 3, "scale": "log"}) == [1, 10, 100, 1000]
    assert edges([{"from": 0, "to": 4, "count": 2}, {"from": 4, "to": "1e1", "count": 1}]) == [0, 2, 4, 10]


def test_a_range_is_the_same_setting_as_its_edges_and_survives_the_manifest():
    ranged = config({"from": 0, "to": 1, "count": 3})
    assert shaping(ranged) == shaping(config([0, "1/3", "2/3", 1]))
    assert loading.validate(ranged.as_json()) == ranged


@pytest.mark.parametrize(
    ("bins", "words"),
    [
        ({"from": 1, "to": 1, "count": 2}, "from should be less than to"),
        ({"from": 0, "to": 1, "count": 2, "scale": "log"}, "greater than 0"),
        ({"from": 0, "to": 1}, "reweight.bins.x.count: is required"),
        ({"from": 0, "to": 1, "bins": 2}, "unknown key 'bins'"),
        ({"from": 0, "to": 1, "count": "1e12"}, "the limit is 100,000"),
        ([{"from": 0, "to": 1, "count": 1}, {"from": 2, "to": 3, "count": 1}], "ends at 1 and the next starts at 2"),
        ([0, {"from": 2, "to": 3, "count": 1}], "not of both"),
        ([[0, 1, 5], [1, 2, 5]], "{from: 0, to: 1, count: 5}"),
        ([1, 0], "rising"),
    ],
)
def test_bad_bins(bins, words):
    with pytest.raises(InputError) as caught:
        config(bins)
    assert words in str(caught.value)


UPSAMPLE = {"mode": "upsample"}


@pytest.mark.parametrize(
    ("reweight", "settings", "words"),
    [
        ({"threshold": 5}, {}, "threshold needs method: weaver"),
        ({"method": "weaver", "threshold": 101}, {}, "percentage"),
        ({"method": "weaver", "max_weight": 3}, {}, "remove max_weight"),
        ({"method": "weaver", "table": {"a": [1, 2]}}, {}, "2 weights for 'a'"),
        ({"method": "weaver", "table": {}}, {}, "no weights for these classes: a"),
        ({"method": "weaver", "table": {"a": ["nan"]}}, {}, "finite"),
        ({"mode": "resample", "column": "w"}, {}, "remove column"),
        ({"max_repeats": 3}, {}, "needs mode: upsample"),
        (UPSAMPLE | {"max_repeats": 1001}, {}, "1000"),
        (UPSAMPLE | {"method": "weaver"}, {}, "uses no weights"),
        (UPSAMPLE, {"update": "append"}, "cannot append"),
        (UPSAMPLE, {"shuffle": "none"}, "in order"),
        (UPSAMPLE, {"keep_together": "x"}, "entities"),
        (UPSAMPLE, {"measure": "x"}, "counts rows"),
        (UPSAMPLE, {"cuts": "weaver"}, "needs cuts: rows"),
        (UPSAMPLE, {"groups": {"a": {"files": "a", "max_epochs": 2}}}, "remove max_epochs"),
        (UPSAMPLE | {"class_weights": {"a": 2}}, {"groups": {"a": {"files": "a", "weight": 2}}}, "both set the sizes"),
        ({}, {"histograms": {"x": {"from": 0, "to": 1, "count": 501}}}, "the limit is 500"),
    ],
)
def test_settings_that_exclude_each_other(reweight, settings, words):
    with pytest.raises(InputError, match=words):
        config(reweight=reweight, **settings)
