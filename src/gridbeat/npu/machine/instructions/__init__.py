"""A module for each instruction: its fields, its meaning, its duration and its events.

Addresses in a column's memory count bytes in compute instructions; byte g of entry e is at e * tiles_per_slot + g.
Sums wrap at 32 bits. Where `keep` is above zero, a result joins the accumulator's value; otherwise it replaces it.
The accumulators of tiles and rows past those that the share has left end up unspecified.
"""

from gridbeat.npu.machine.base import Instruction
from gridbeat.npu.machine.instructions.add import Add
from gridbeat.npu.machine.instructions.assign import Assign
from gridbeat.npu.machine.instructions.begin import Begin
from gridbeat.npu.machine.instructions.chain import Chain
from gridbeat.npu.machine.instructions.fetch import Fetch
from gridbeat.npu.machine.instructions.fill import Fill
from gridbeat.npu.machine.instructions.gather import Gather
from gridbeat.npu.machine.instructions.load import Load
from gridbeat.npu.machine.instructions.mark import Mark
from gridbeat.npu.machine.instructions.multiply import Multiply
from gridbeat.npu.machine.instructions.pool import Pool
from gridbeat.npu.machine.instructions.repeat import Repeat
from gridbeat.npu.machine.instructions.save import Save
from gridbeat.npu.machine.instructions.share import Share
from gridbeat.npu.machine.instructions.softmax import Softmax
from gridbeat.npu.machine.instructions.step import Step
from gridbeat.npu.machine.instructions.store import Store
from gridbeat.npu.machine.instructions.vector import Vector
from gridbeat.npu.machine.instructions.wait import Wait

KINDS: tuple[type[Instruction], ...] = (
    *(Wait, Assign, Begin, Share, Step, Repeat, Mark),
    *(Fetch, Load, Save),
    *(Fill, Gather, Store, Add),
    *(Multiply, Chain, Pool, Vector, Softmax),
)
"""A kind's place here is its opcode."""

for _opcode, _kind in enumerate(KINDS):
    _kind.opcode = _opcode
