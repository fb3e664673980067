"""A processor's read port: it brings slots from the buffer to the rows, the columns and the requantisers' settings."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu import machine
from gridbeat.npu.circuit.buffer import read_layout
from gridbeat.npu.circuit.formats import (
    COORDINATE,
    bank_bits,
    buffer_bits,
    dispatched_layout,
    field_bits,
    is_kind,
    view,
)
from gridbeat.npu.circuit.loops import Loops, tally
from gridbeat.npu.circuit.parts import delayed, drive, history, index_bits, pack, register, wire
from gridbeat.npu.circuit.shares import fill_share
from gridbeat.npu.circuit.walk import Walk, fill_levels
from gridbeat.npu.machine.geometry import SETTING_ENTRIES, Geometry
from gridbeat.npu.machine.latency import BUFFER_READ

INSTRUCTION = dispatched_layout(machine.Engine.FILL)


def window_layout(geometry: Geometry) -> StructLayout:
    """Tells the rows of a slot that is `passing`. With `launch`, it is the first tap of `row`, at `x`, for `entry`."""
    return StructLayout(
        {
            **{"passing": 1, "launch": 1, "row": index_bits(geometry.rows), "x": COORDINATE, "y_inside": 1},
            "entry": index_bits(geometry.row_entries),
            **{name: field_bits(machine.Gather, name) for name in ("taps", "dilation_x", "width")},
        }
    )


def delivery_layout(geometry: Geometry) -> StructLayout:
    """Where a filled slot goes: to `entry` of the `columns`, or to one of the `parts` of setting `entry`."""
    entry = index_bits(max(geometry.column_entries, SETTING_ENTRIES))
    return StructLayout({"columns": 1, "parts": geometry.setting_slots, "entry": entry})


class FillPort(wiring.Component):
    """`slot`, `padding` and `delivery` come `BUFFER_READ` cycles after the slot's last word is asked for.

    `window` comes a cycle before them. `head` and `share` are read with `start`.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = g = geometry
        super().__init__(
            {
                **{"start": In(1), "head": In(INSTRUCTION), "current": In(INSTRUCTION), "share": In(fill_share(g))},
                **{"bank": In(bank_bits(g)), "read": Out(read_layout(g)), "word": In(g.word_bytes * 8)},
                **{"slot": Out(g.slot_channels * 8), "padding": Out(8)},
                **{"window": Out(window_layout(g)), "delivery": Out(delivery_layout(g))},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, share, coming = self._geometry, self.share, view(machine.Gather, self.head)
        wraps = wire(m, is_kind(self.head.word, machine.Gather) & (share.x >= coming.x_limit), "first_wraps")
        first = wire(m, share.source + Mux(wraps, coming.wrap_words, 0), "first_word", buffer_bits(g))
        x = wire(m, share.x - Mux(wraps, coming.x_limit, 0), "first_x", COORDINATE)

        jump = Signal(buffer_bits(g))
        walk = Walk(
            m, fill_levels(m, g, self.current, jump), start=self.start, on=share.on, first=first, bank=self.bank
        )
        y = register(m, share.y + Mux(wraps, coming.stride_y, 0), "first_y", COORDINATE, when=walk.ready)
        drive(m, self, read=pack(read_layout(g), valid=walk.step, row=walk.address[bank_bits(g) :]))
        words, arrived = [self.word], history(m, walk.step, BUFFER_READ, "asked")[-1]
        for earlier in range(1, g.slot_words):
            words.insert(0, register(m, words[0], f"earlier{earlier}", when=arrived))
        drive(m, self, slot=Cat(*words))

        gathering, slot_ends = is_kind(self.current.word, machine.Gather), walk.step & walk.loops.ends[0]
        self._deliver(m, walk.ready, wire(m, slot_ends & ~gathering, "filling"))
        self._launch_rows(m, walk.ready, wire(m, slot_ends & gathering, "passing"), walk.loops, x, y, jump)
        return m

    def _deliver(self, m: Module, ready: Any, filling: Any) -> None:
        g, fill, layout = self._geometry, view(machine.Fill, self.current), self.delivery.shape()
        setting = Loops(m, "setting", [g.setting_slots], clear=ready, step=filling)
        entry_ends, target = (
            filling & (setting.last | ~(fill.into == machine.Memory.SETTINGS)),
            view(machine.Fill, self.head).target,
        )
        entry = tally(m, "entry", len(self.delivery.entry), clear=ready, first=target, step=entry_ends)
        parts = Cat(
            filling & (fill.into == machine.Memory.SETTINGS) & (setting.numbers[0] == part + 1)
            for part in range(g.setting_slots)
        )
        delivery = pack(layout, columns=filling & ~(fill.into == machine.Memory.SETTINGS), parts=parts, entry=entry)
        drive(m, self, delivery=delayed(m, delivery, BUFFER_READ, "delivery"))

    def _launch_rows(self, m: Module, ready: Any, passing: Any, loops: Loops, x0: Any, y0: Any, jump: Any) -> None:
        """Follows each run from one row's first tap to the next's. The rows count their further taps themselves."""
        gather, coming = view(machine.Gather, self.current), view(machine.Gather, self.head)
        rows = register(m, Mux(self.share.rows < coming.rows, self.share.rows, coming.rows), "rows", when=ready)
        last_x = register(m, coming.x_limit - coming.stride_x, "last_x", when=ready)
        run_ends, due = passing & loops.ends[1], Signal()
        restart, moving_on = wire(m, ready | run_ends, "restart"), wire(m, passing & due, "moving_on")

        wraps = Signal()
        x_step = gather.stride_x - Mux(wraps, gather.x_limit, 0)
        first_x = Mux(ready, x0, register(m, x0, "run_x", when=ready))
        x = tally(m, "x", COORDINATE, clear=restart, first=first_x, step=moving_on, stride=x_step)
        y = tally(m, "y", COORDINATE, clear=restart, step=moving_on & wraps, stride=gather.stride_y)
        row = tally(m, "row", len(gather.rows), clear=restart, step=moving_on)
        since = tally(m, "since", len(gather.wrap_gap), clear=restart | moving_on, first=1, step=passing)
        m.d.comb += [
            wraps.eq(x >= last_x),
            due.eq((row != rows) & Mux(wraps, since == gather.wrap_gap, since == gather.stride_x)),
            jump.eq(Mux(due & wraps, gather.skip, 0)),
        ]
        plane_ends = ready | passing & loops.ends[2]
        tap_y = tally(m, "tap_y", COORDINATE, clear=plane_ends, step=run_ends, stride=gather.dilation_y)
        entry_bits = len(self.window.entry)
        entry = tally(m, "run_entry", entry_bits, clear=ready, first=coming.target, step=run_ends, stride=gather.taps)
        window = pack(
            self.window.shape(),
            passing=passing,
            launch=passing & (since == 1) & (row != rows),
            row=row,
            x=x + gather.left,
            y_inside=(y0 + y + tap_y)[: COORDINATE.width] < gather.height,
            entry=entry,
            taps=gather.taps,
            dilation_x=gather.dilation_x,
            width=gather.width,
        )
        drive(m, self, window=delayed(m, window, BUFFER_READ - 1, "window"))
        drive(m, self, padding=delayed(m, gather.zero_point, BUFFER_READ, "padding"))
