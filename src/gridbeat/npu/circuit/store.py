"""A processor's write port: it requantises accumulators and puts the bytes in their places in the buffer."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from gridbeat.npu import machine
from gridbeat.npu.circuit.accumulators import access, access_layout
from gridbeat.npu.circuit.array import SUM
from gridbeat.npu.circuit.buffer import write_layout
from gridbeat.npu.circuit.fill import delivery_layout
from gridbeat.npu.circuit.formats import accumulator_bits, bank_bits, buffer_bits, dispatched_layout, view
from gridbeat.npu.circuit.loops import tally
from gridbeat.npu.circuit.parts import clamped, delayed, drive, history, pack, ram, register, wire
from gridbeat.npu.circuit.rescaling import OUTPUT_RANGE, REQUANTISER_STAGES, SETTING, Requantiser
from gridbeat.npu.circuit.shares import TILE_BITS, store_share
from gridbeat.npu.circuit.walk import Walk, store_levels
from gridbeat.npu.machine.geometry import SETTING_ENTRIES, Geometry
from gridbeat.npu.machine.instructions.store import STORE

INSTRUCTION = dispatched_layout(machine.Engine.STORE)
SUM_STAGE = 2
"""Cycles from a step to its sums' entry into the requantisers."""
WRITE_STAGE = SUM_STAGE + REQUANTISER_STAGES
assert WRITE_STAGE + 1 == STORE, "the buffer takes one more cycle to write"


class StorePort(wiring.Component):
    """It walks `WRITE_STAGE` cycles ahead of its `write`, whose whole address is `address`.

    `head` and `share` are read with `start`. The columns' settings come from the fill port's `delivery` and `slot`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"start": In(1), "head": In(INSTRUCTION), "current": In(INSTRUCTION), "share": In(store_share(g))},
                **{"delivery": In(delivery_layout(g)), "slot": In(g.slot_channels * 8)},
                **{"read": Out(access_layout(g)), "sums": In(SUM).array(g.cols)},
                **{"bank": In(bank_bits(g)), "write": Out(write_layout(g)), "address": Out(buffer_bits(g))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, store, coming = self._geometry, view(machine.Store, self.current), view(machine.Store, self.head)
        bank = wire(m, self.bank + WRITE_STAGE, "bank_ahead", len(self.bank))
        walk = Walk(
            m, store_levels(g, self.current), start=self.start, on=self.share.on, first=self.share.target, bank=bank
        )
        share = store_share(g)(register(m, self.share.as_value(), "shared", when=walk.ready))
        word_ends, row_ends, tile_ends = (walk.step & ends for ends in walk.loops.ends[:3])

        entry_ends = Mux(store.spread, row_ends, word_ends)
        entry = tally(m, "entry", accumulator_bits(g), clear=walk.ready, first=coming.accumulator, step=entry_ends)
        tile = tally(m, "tile", TILE_BITS, clear=walk.ready, step=tile_ends)
        wanted = wire(m, walk.step & (tile < share.tiles) & (walk.loops.numbers[2] <= share.rows), "wanted")
        valid = history(m, wanted, WRITE_STAGE, "valid")
        drive(m, self, read=access(g, wanted, entry))

        number = register(m, store.setting + tile, "setting_number", range(SETTING_ENTRIES))
        values = self._requantise(m, valid, self._settings(m, valid[1], number))
        enables, turn = self._place(m, walk, share.channel)
        drive(m, self, address=delayed(m, walk.address, WRITE_STAGE, "address"))
        ring = Cat(*values, Const(0, 8 * ((1 << len(turn)) - g.cols)))
        data = Cat(ring, ring).bit_select(Cat(Const(0, 3), turn), g.word_bytes * 8)
        enables = Mux(valid[WRITE_STAGE], enables, 0)
        drive(m, self, write=pack(write_layout(g), enables=enables, row=self.address[bank_bits(g) :], data=data))
        return m

    def _settings(self, m: Module, reading: Any, number: Any) -> list[Any]:
        """Each column's setting, a cycle after `reading`. Memory n keeps the nth slot of every setting as it came."""
        g, store = self._geometry, view(machine.Store, self.current)
        per_channel = history(m, store.per_channel.any(), SUM_STAGE, "per_channel")
        slots = []
        for part, filling in enumerate(self.delivery.parts):
            reader, writer = ram(m, f"settings{part}", len(self.slot), SETTING_ENTRIES)
            drive(m, writer, en=filling, addr=self.delivery.entry, data=self.slot)
            drive(m, reader, en=reading & per_channel[1], addr=number)
            slots.append(reader.data)
        uniform = pack(SETTING, bias=store.bias, multiplier=store.multiplier, shift=store.shift)
        uniform = delayed(m, uniform, SUM_STAGE, "uniform")
        own = [
            Cat(slot.word_select(tile * g.cols + col, 8) for slot in slots for tile in range(g.tiles_per_slot))
            for col in range(g.cols)
        ]
        return [Mux(per_channel[SUM_STAGE], setting[: SETTING.size], uniform) for setting in own]

    def _requantise(self, m: Module, valid: list[Any], settings: list[Any]) -> list[Any]:
        store = view(machine.Store, self.current)
        rounding = delayed(m, store.rounding, SUM_STAGE + 1, "rounding")
        limits = pack(OUTPUT_RANGE, zero_point=store.zero_point, low=store.low, high=store.high)
        limits = delayed(m, limits, WRITE_STAGE - 1, "range")
        values = []
        for col, (total, setting) in enumerate(zip(self.sums, settings, strict=True)):
            m.submodules[f"requantiser{col}"] = unit = Requantiser()
            drive(m, unit, valid=Cat(*valid[SUM_STAGE:WRITE_STAGE]), setting=setting, rounding=rounding, range=limits)
            drive(m, unit, sum=register(m, total, f"sum{col}", when=valid[1]))
            values.append(unit.byte)
        return values

    def _place(self, m: Module, walk: Walk, share_channel: Any) -> tuple[Any, Any]:
        """At `WRITE_STAGE`: the word's bytes that are written, and the column, modulo a power of two, of its first."""
        g, store, loops = self._geometry, view(machine.Store, self.current), walk.loops
        shape = signed(len(store.inner) + len(store.channel_high) + 2)
        moved = loops.cursor("channel", shape, [0, Mux(store.spread, -store.channel_high, 0), 0, g.cols, 0])
        channel = register(m, moved + share_channel + store.channel_shift, "channel", shape)
        origin = (loops.numbers[0] - 1) * -g.word_bytes + Mux(store.transpose, loops.numbers[2] - 1, 0)
        origin = register(m, origin, "origin")
        low, high = register(m, store.channel_low, "channel_low"), register(m, store.channel_high, "channel_high")

        # Channel c goes to byte c + origin of this word.
        first = register(m, Mux(channel > low, channel, low) + origin, "first_byte")
        end = register(m, Mux(channel + g.cols < high, channel + g.cols, high) + origin, "end_byte")
        turn = register(m, -(channel + origin), "turn", max(ceil_log2(max(g.cols, g.word_bytes)), 1))
        first, end = (
            delayed(m, clamped(bound, 0, g.word_bytes)[: g.word_bytes.bit_length()], WRITE_STAGE - 3, name)
            for name, bound in (("first", first), ("end", end))
        )
        enables = Cat((first <= byte) & (end > byte) for byte in range(g.word_bytes))
        return register(m, enables, "enables"), delayed(m, turn, WRITE_STAGE - 2, "turn")
