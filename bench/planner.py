"""Plan 100,000 files into 100,000 shards, with no file touched."""

import numpy as np

from shardmix.plan import streams
from shardmix.plan.planner import plan_section
from shardmix.plan.quotas import ShardRule
from shardmix.plan.section import Request

sizes = np.random.default_rng(0).integers(1000, 200_000, 100_000)
spans = np.split(np.arange(100_000), [64_000, 79_000])
stock = {(f"g{number}", ""): streams.whole_pieces(own, 0, sizes[own]) for number, own in enumerate(spans)}
section, _ = plan_section(Request("train", shards=ShardRule(count=100_000)), stock, lambda _: 0, lambda _: ([], (0, 1)))
assert section is not None
assert streams.rows_of(section.pieces) == sizes.sum()
assert np.ptp(section.rows) <= 1
