"""Counting events from the signals that cause them.

A block calls `count` beside the enable that it drives, and needs no port for it. The nearest enclosing block that is
`metered` adds up. Nothing but the trace reads the sums, so synthesis drops them when that is left open.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from amaranth import Const, Module
from amaranth.hdl import Fragment
from amaranth.lib.wiring import Out

from gridbeat.npu.circuit.events import TRACED_EVENTS
from gridbeat.npu.circuit.parts import register

COUNT_BITS = 32
EVENT_PORTS = {f"events_{event}": Out(COUNT_BITS) for event in TRACED_EVENTS}
"""A port each, since Verilator is slow to join many values into a wide one."""

_terms: ContextVar[dict[str, list[Any]] | None] = ContextVar("terms", default=None)


def count(event: str, flags: Iterable[Any], weight: int = 1) -> None:
    """In each cycle, `weight` of `event` happen for each of the `flags` that is set."""
    assert event in TRACED_EVENTS, event
    if (terms := _terms.get()) is not None:
        total = _sum(list(flags))
        terms[event].append(total if weight == 1 else total * weight)


def count_bytes(memory: str, reader: Any, writer: Any) -> None:
    """The events `{memory}_read_bytes` and `{memory}_write_bytes`, from the enables of its two ports."""
    count(f"{memory}_read_bytes", reader.en, len(reader.data) // 8)
    count(f"{memory}_write_bytes", writer.en, len(writer.data) // 8)


def event_ports(block: Any, prefix: str = "") -> dict[str, Any]:
    return {event: getattr(block, prefix + port) for event, port in zip(TRACED_EVENTS, EVENT_PORTS, strict=True)}


def metered(m: Module, platform: object, counts: dict[str, Any], *inner_counts: dict[str, Any]) -> Fragment:
    """Elaborates `m`. A cycle late, `counts` has all that is counted within it, plus the `inner_counts`."""
    terms: dict[str, list[Any]] = defaultdict(list)
    token = _terms.set(terms)
    try:
        fragment = Fragment.get(m, platform)
    finally:
        _terms.reset(token)
    meter = Module()
    for event in TRACED_EVENTS:
        if addends := terms[event] + [inner[event] for inner in inner_counts]:
            meter.d.comb += counts[event].eq(register(meter, _sum(addends), event))
    fragment.add_subfragment(Fragment.get(meter, platform), "meter")
    return fragment


def _sum(values: list[Any]) -> Any:
    if len(values) < 2:
        return values[0] if values else Const(0)
    half = len(values) // 2
    return (_sum(values[:half]) + _sum(values[half:]))[:COUNT_BITS]
