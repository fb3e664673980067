"""The two AXI ports, from the NPU's side."""

from typing import Any

from amaranth.lib.wiring import In, Out

from gridbeat.npu.circuit.registers import ADDRESS_BITS

INCREMENTING = 1
MAX_BURST_BEATS = 256
PAGE_BYTES = 4096
"""No burst crosses a multiple of this."""


def _channel(prefix: str, flow: Any, **payload: int) -> dict[str, Any]:
    members = {prefix + name: flow(bits) for name, bits in {**payload, "valid": 1}.items()}
    return {**members, f"{prefix}ready": flow(1).flip()}


def master_ports(beat_bytes: int) -> dict[str, Any]:
    burst = {"addr": 32, "len": 8, "size": 3, "burst": 2}
    return {
        **_channel("ar", Out, **burst),
        **_channel("r", In, data=beat_bytes * 8, resp=2, last=1),
        **_channel("aw", Out, **burst),
        **_channel("w", Out, data=beat_bytes * 8, strb=beat_bytes, last=1),
        **_channel("b", In, resp=2),
    }


def slave_ports() -> dict[str, Any]:
    return {
        **_channel("aw", In, addr=ADDRESS_BITS),
        **_channel("w", In, data=32, strb=4),
        **_channel("b", Out, resp=2),
        **_channel("ar", In, addr=ADDRESS_BITS),
        **_channel("r", Out, data=32, resp=2),
    }
