"""Packed pieces come out as they went in, and plans do not depend on how they are blocked."""

import pickle

import numpy as np
import pytest

from shardmix.model import cache_keys
from shardmix.plan import entities, packed, streams
from shardmix.plan.packed import PIECE, PackedDict, PackedPieces
from shardmix.plan.planner import plan_section
from shardmix.plan.quotas import ShardRule
from shardmix.plan.section import Request


def small(count):
    return streams.whole_pieces(np.arange(count), 1, np.arange(count) % 7 + 1)


@pytest.mark.parametrize("name", PIECE.names)
@pytest.mark.parametrize("bits", [7, 8, 15, 16, 31, 32, 63, 64])
@pytest.mark.parametrize("step", [-1, 0])
def test_a_value_at_the_edge_of_a_type_survives(name, bits, step, monkeypatch):
    monkeypatch.setattr(packed, "BLOCK", 150)
    pieces = small(400)
    pieces[name][160] = min(2**bits + step, np.iinfo(PIECE[name]).max)
    for held in (PackedPieces.of(pieces), PackedPieces.joined(np.array_split(pieces, 5))):
        assert held.unpacked().tobytes() == pieces.tobytes()
        assert streams.joined(list(held.blocks())).tobytes() == pieces.tobytes()
        assert (held.column(name).dtype, held.column(name).tolist()) == (PIECE[name], pieces[name].tolist())


@pytest.mark.parametrize("count", [0, 3, 500])
def test_what_goes_in_and_what_comes_out_are_copies(count):
    pieces, held = small(count), PackedDict()
    held["a"] = pieces
    pieces["start"] = held["a"]["start"] = 9
    assert held["a"].tolist() == small(count).tolist()


@pytest.mark.parametrize("count", [1, 3, 500])
@pytest.mark.parametrize("index", [slice(0, 0), slice(1, 2), slice(2, 900), np.array([0]), np.array([0, 0, -1])])
def test_a_selection_is_that_of_an_array(count, index):
    for held in (PackedPieces.of(small(count)), PackedPieces.joined([small(count)])):
        assert held[index].tolist() == held.selected(index).unpacked().tolist() == small(count)[index].tolist()


def test_pieces_of_few_rows_take_a_tenth_of_their_size():
    pieces = small(packed.BLOCK + 5)
    pieces["span"] //= 2
    assert len(pickle.dumps(PackedPieces.joined([pieces[:-5], pieces[-5:]]))) < pieces.nbytes / 10


@pytest.mark.parametrize("keeps_entities", [False, True])
def test_the_size_of_a_block_changes_no_plan_and_no_key(keeps_entities, monkeypatch):
    pieces = small(900)
    pieces["entity"] = pieces["span"] // 3 * keeps_entities
    request = Request("train", shuffle="global", shards=ShardRule(count=7), entities=keeps_entities, total_rows=9000)

    def planned():
        supply = {("a", ""): pieces[:600], ("b", ""): pieces[600:]}
        section, _ = plan_section(request, supply, lambda _: 0, lambda _: ([], (0, 1)))
        return section.pieces.tolist(), cache_keys.permuted_section("", section, [f"{n:04x}" for n in range(900)])

    at_once = planned()
    for module in (packed, entities):
        monkeypatch.setattr(module, "BLOCK", 130)
    assert planned() == at_once
