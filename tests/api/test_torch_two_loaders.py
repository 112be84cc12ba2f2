"""`ShardDataset.state_dict(batches=N)` where a second pass over the dataset could have given those batches too."""

import warnings
from itertools import islice

import pytest

import kit
import shardmix

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")]


def state_after_other_pass(counted, other):
    """Take some batches from two workers, and then `other` of them in the main process. Any warning is raised."""
    from torch.utils.data import DataLoader

    kit.run(kit.numbered({"a": [200]}), shards={"count": 2})
    data = shardmix.torch.ShardDataset("out", batch_size=4)
    training = iter(DataLoader(data, None, num_workers=2))
    list(islice(training, counted))
    list(islice(data, other))
    with warnings.catch_warnings(action="error"):
        return data.state_dict(batches=counted)


def test_a_count_that_fits_two_passes_gives_a_warning():
    with pytest.raises(UserWarning, match="Give each loader a ShardDataset of its own"):
        state_after_other_pass(counted=6, other=10)


@pytest.mark.parametrize(("counted", "other"), [(6, 1), (6, None), (1, 1)])
def test_a_peek_or_a_whole_pass_gives_none(counted, other):
    assert state_after_other_pass(counted, other)["batches"] == counted
