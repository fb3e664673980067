"""The two AXI ports, from the NPU's side."""

from collections.abc import Iterator
from typing import Any

from amaranth.lib import stream, wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.registers import ADDRESS_BITS

INCREMENTING = 1
MAX_BURST_BEATS = 256
PAGE_BYTES = 4096
"""No burst crosses a multiple of this."""
NORMAL_MEMORY = 0b0011
"""As `cache`: not cacheable, but bursts may be buffered, split and merged."""
UNPRIVILEGED_DATA = 0b010
"""As `prot`: not secure either."""

REQUESTS = stream.Signature(StructLayout({"addr": 32, "len": 8, "size": 3, "burst": 2, "id": 1, "prot": 3, "cache": 4}))
RESPONSES = stream.Signature(StructLayout({"resp": 2, "id": 1}))


def read_beats(beat_bytes: int) -> Any:
    return stream.Signature(StructLayout({"data": beat_bytes * 8, "resp": 2, "last": 1, "id": 1}))


def write_beats(beat_bytes: int) -> Any:
    return stream.Signature(StructLayout({"data": beat_bytes * 8, "strb": beat_bytes, "last": 1}))


def master(beat_bytes: int) -> wiring.Signature:
    """Every burst has the ID 0, so answers come in order, and their IDs are ignored."""
    reading = {"ar": Out(REQUESTS), "r": In(read_beats(beat_bytes))}
    return wiring.Signature({**reading, "aw": Out(REQUESTS), "w": Out(write_beats(beat_bytes)), "b": In(RESPONSES)})


def signals_of(port: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name that AXI gives each signal of a master's `port`, its flow, and its value."""
    for prefix, member in port.signature.members.items():
        channel = getattr(port, prefix)
        for name, _ in channel.payload.shape():
            yield prefix + name, member.flow, channel.payload[name]
        yield f"{prefix}valid", member.flow, channel.valid
        yield f"{prefix}ready", member.flow.flip(), channel.ready


def master_ports(beat_bytes: int) -> dict[str, Any]:
    return {name: flow(len(value)) for name, flow, value in signals_of(master(beat_bytes).create())}


def _channel(prefix: str, flow: Any, **payload: int) -> dict[str, Any]:
    members = {prefix + name: flow(bits) for name, bits in {**payload, "valid": 1}.items()}
    return {**members, f"{prefix}ready": flow(1).flip()}


def slave_ports() -> dict[str, Any]:
    return {
        **_channel("aw", In, addr=ADDRESS_BITS, prot=3),
        **_channel("w", In, data=32, strb=4),
        **_channel("b", Out, resp=2),
        **_channel("ar", In, addr=ADDRESS_BITS, prot=3),
        **_channel("r", Out, data=32, resp=2),
    }
