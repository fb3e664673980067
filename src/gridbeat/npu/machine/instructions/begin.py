"""Starting a job."""

from dataclasses import dataclass

from gridbeat.npu.machine.base import REGISTER_BITS, Instruction, positive, several, signed, unsigned
from gridbeat.npu.machine.instructions.step import Preset
from gridbeat.npu.machine.latency import DISPATCH

PRESETS_PER_BEGIN = 5


@dataclass(slots=True, kw_only=True, eq=False)
class Begin(Instruction):
    """Forms `groups` groups of `every` adjacent processors, a group a cycle, and sets landmarks and registers.

    Registers 1 to `cleared` become zero. Then it makes its `presets` in order, one a cycle, beside forming the groups.

    All processors are gated from here on, and those in a group only until a `Share`.

    Group f has `tiles` - f * `tile_step` tiles, and f times `source_0`, `source_1`, `source_2` and `target` as its
    offsets. Its channel rises by `channel_step` from group to group. When that reaches the channels of a slot, it falls
    by those and the target rises by `plane_stride`. Source n rises only then if bit n of `plane_sources` is set, so
    that groups can share a slot.

    It does not wait. An engine's landmark becomes all instructions dispatched to it so far but the last few, as many as
    its lag in `waits`; NO_WAIT leaves nothing to wait for. So a job's loop can wait for an earlier job without holding
    itself back.
    """

    groups: int = positive(9)
    every: int = positive(9)
    tiles: int = signed(32)
    tile_step: int = signed(32)
    source_0: int = signed(32)
    source_1: int = signed(32)
    source_2: int = signed(32)
    target: int = signed(32)
    channel_step: int = unsigned(10)
    plane_stride: int = signed(32)
    plane_sources: int = unsigned(3)
    cleared: int = unsigned(REGISTER_BITS)
    presets: tuple[Preset, ...] = several(Preset, PRESETS_PER_BEGIN)

    def control_cycles(self) -> int:
        return DISPATCH + max(self.groups, len(self.presets))
