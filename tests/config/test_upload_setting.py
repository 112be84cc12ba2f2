"""The addresses that `upload` takes."""

import pytest

import kit
from shardmix.errors import InputError


@pytest.mark.parametrize("url", ["s3://bucket", "s3://bucket/a b/c=1", "gs://bucket/prefix"])
def test_a_slash_at_the_end_means_nothing(url):
    assert kit.pipeline({"a": "data"}, upload=f"{url}/").config.upload == url


@pytest.mark.parametrize(
    ("url", "words"),
    [
        *[(url, "No other place") for url in ("folder", "s3://", "https://host/a", "hf://datasets/a/b", "az://a/b")],
        *[(url, "one folder") for url in ("s3://b/*", "s3://b/$USER", "s3://b//a", "s3://b/a/..", "s3:///a")],
        *[(url, "no credentials") for url in ("s3://me:hush@b/a", "s3://b/a?token=hush")],
    ],
)
def test_refusals(url, words):
    with pytest.raises(InputError, match=words) as caught:
        kit.pipeline({"a": "data"}, upload=url)
    assert "hush" not in str(caught.value)
