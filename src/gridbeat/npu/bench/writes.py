"""Holding every byte that the Verilog stores against the simulator's."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gridbeat.npu.bench.harness import Recording
from gridbeat.npu.binary import Binary
from gridbeat.npu.graph import Array
from gridbeat.npu.sim import Simulator

UNWRITTEN = 256


@dataclass(frozen=True)
class WrongWrite:
    """The bytes on which one execution of a store or a save differs."""

    executed: int
    memory: str
    addresses: Array
    simulated: Array
    found: Array

    def describe(self) -> str:
        simulated, found = (
            "nothing" if values[0] == UNWRITTEN else values[0] for values in (self.simulated, self.found)
        )
        return (
            f"writes {simulated} to {self.memory} byte {self.addresses[0]} in the simulator, and {found} in the Verilog"
            + (f" ({len(self.addresses)} of its bytes differ)" if len(self.addresses) > 1 else "")
        )


def first_wrong_write(
    binary: Binary, tensors: dict[str, Array], expected: dict[str, Array], recording: Recording, stores: list[int]
) -> WrongWrite | None:
    """`stores` are the places of the store engine's instructions in the order of dispatch.

    Unused channels may hold anything. So a difference counts only if spoiling those bytes changes the outputs.
    """
    wrong = _wrong_stores(binary, tensors, recording, stores)

    def matter(last: int) -> bool:
        outputs = _outputs_when_spoilt(binary, tensors, wrong[: last + 1])
        return any(not np.array_equal(outputs[name], expected[name]) for name in outputs)

    if wrong and matter(len(wrong) - 1):
        return wrong[bisect_left(range(len(wrong)), True, key=matter)]
    return _first_wrong_save(binary, tensors, expected, recording)


def _wrong_stores(
    binary: Binary, tensors: dict[str, Array], recording: Recording, stores: list[int]
) -> list[WrongWrite]:
    bounds = np.searchsorted(recording.writes["store"], np.arange(len(stores) + 1))
    recorded = {executed: slice(*bound) for executed, bound in zip(stores, pairwise(bounds), strict=True)}
    lanes = np.arange(binary.geometry.word_bytes)
    wrong = []
    for written in Simulator(binary).writes(tensors):
        if written.memory != "buffer":
            continue
        words = recording.writes[recorded[written.executed]]
        found_at = (words["address"].astype(np.int64)[:, None] * len(lanes) + lanes)[words["enabled"]]
        addresses = np.union1d(written.addresses, found_at)
        simulated, found = np.full((2, len(addresses)), UNWRITTEN, np.int16)
        simulated[np.searchsorted(addresses, written.addresses)] = written.values
        found[np.searchsorted(addresses, found_at)] = words["data"][words["enabled"]]
        if (differs := simulated != found).any():
            wrong.append(WrongWrite(written.executed, "buffer", addresses[differs], simulated[differs], found[differs]))
    return wrong


def _outputs_when_spoilt(binary: Binary, tensors: dict[str, Array], wrong: list[WrongWrite]) -> dict[str, Array]:
    simulator, spoilt = Simulator(binary), {write.executed: write.addresses for write in wrong}
    buffer = simulator.state.buffer
    for written in simulator.writes(tensors):
        if (addresses := spoilt.get(written.executed)) is not None:
            addresses = addresses[addresses < len(buffer)]
            buffer[addresses] = np.where(buffer[addresses] > 0, -128, 127)
    return binary.read_outputs(simulator.dram)


def _first_wrong_save(
    binary: Binary, tensors: dict[str, Array], expected: dict[str, Array], recording: Recording
) -> WrongWrite | None:
    wanted = recording.dram.copy()
    for name, placed in binary.outputs.items():
        placed.values(wanted)[...] = expected[name].reshape(placed.shape)
    differs = wanted != recording.dram
    if not differs.any():
        return None
    wanted, found = wanted.view(np.int8), recording.dram.view(np.int8)
    for written in Simulator(binary).writes(tensors):
        if written.memory == "dram" and (addresses := written.addresses[differs[written.addresses]]).size:
            return WrongWrite(written.executed, "DRAM", addresses, wanted[addresses], found[addresses])
    # No instruction writes these bytes: an output that is also an input or a constant.
    addresses = np.flatnonzero(differs)
    return WrongWrite(-1, "DRAM", addresses, wanted[addresses], found[addresses])
