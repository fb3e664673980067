"""`Begin` and `Share`, against shares worked out from pixels' coordinates."""

import pytest
from support.assembly import Bench, geometry

from gridbeat.npu import machine
from gridbeat.npu.machine import Operand, Update
from gridbeat.npu.sim import ProgramError

G = geometry(processors=7, rows=19, cols=7, port_bytes=32, dram_bytes=8)


def shares_after(*body):
    return Bench(G, *body).run().simulator.state.shares


@pytest.mark.parametrize(("size", "longer", "expected"), [(32, 0, [32, 32, 6, 0]), (17, 2, [18, 18, 17, 17])])
def test_rows_are_dealt_from_a_register_to_each_group(size, longer, expected):
    share = machine.Share(count=Operand(10, 5), processors=4, size=size, longer=longer)
    shares = shares_after(machine.Step(updates=(Update(5, 0, 60),)), machine.Begin(every=4), share)
    assert shares["rows"].clip(0, shares["size"]).tolist() == [*expected, 0, 0, 0]


def test_a_members_offsets_are_those_of_its_first_pixel():
    """7 rows each, and 8 for the first three, of an image 5 pixels wide whose lines are 100 words apart."""
    steps = {"x": 2, "y": 1, "source_0": 102, "target": 7, "extra_x": 1, "extra_source": 1, "extra_target": 1}
    wraps = {"x_limit": 5, "wrap_y": 1, "wrap_words": 95}
    shares = shares_after(machine.Begin(every=7), machine.Share(processors=7, size=7, longer=3, **steps, **wraps))
    firsts = [0, 8, 16, 24, 31, 38, 45]
    expected = [(first % 5, first // 5, first // 5 * 100 + first % 5, first) for first in firsts]
    assert shares[["x", "y", "source_0", "target"]].tolist() == expected


def test_a_groups_channel_carries_into_its_target_and_members_add_to_its_offsets():
    begin = machine.Begin(
        groups=3, every=2, tiles=7, tile_step=3, source_1=50, target=10, channel_step=21, plane_stride=1000
    )
    shares = shares_after(begin, machine.Share(processors=2, source_1=1, target=2))[:6]
    assert shares["tiles"].tolist() == [7, 7, 4, 4, 1, 1]
    assert shares["channel"].tolist() == [0, 0, 21, 21, 14, 14]
    assert shares["source_1"].tolist() == [0, 1, 50, 51, 100, 101]
    assert shares["target"].tolist() == [0, 2, 10, 12, 1020, 1022]


def test_groups_that_share_a_slot_can_share_a_source():
    begin = machine.Begin(groups=5, channel_step=14, source_0=100, source_1=3, source_2=50, plane_sources=0b101)
    shares = shares_after(begin, machine.Share(processors=1))[:5]
    assert shares["source_0"].tolist() == [0, 0, 100, 100, 200]
    assert shares["source_1"].tolist() == [0, 3, 6, 9, 12]
    assert shares["source_2"].tolist() == [0, 0, 50, 50, 100]


def test_only_processors_inside_a_rotation_may_work():
    def fill(processors):
        share = machine.Share(count=Operand(9), processors=processors, size=1)
        Bench(G, machine.Begin(every=processors, tiles=1), share, machine.Fill(rotation=2)).run()

    fill(3)
    with pytest.raises(ProgramError, match="outside its rotation"):
        fill(4)


def test_a_mark_may_not_repeat():
    with pytest.raises(ProgramError, match="inside a repeat"):
        Bench(G, machine.Repeat(), machine.Mark(), machine.Step(closes=True)).run()
