"""A module for each instruction: its fields, its meaning, its duration and its events.

Addresses in a column's memory count bytes in compute instructions; byte g of entry e is at e * tiles_per_slot + g.
Sums wrap at 32 bits. Where `keep` is above zero, a result joins the accumulator's value; otherwise it replaces it.
The accumulators of tiles and rows past those that the share has left end up unspecified.
"""

from gridbeat.npu.machine.base import Instruction
from gridbeat.npu.machine.instructions.add import Add as Add
from gridbeat.npu.machine.instructions.begin import Begin as Begin
from gridbeat.npu.machine.instructions.chain import Chain as Chain
from gridbeat.npu.machine.instructions.emit import Emit as Emit
from gridbeat.npu.machine.instructions.fetch import Fetch as Fetch
from gridbeat.npu.machine.instructions.fill import Fill as Fill
from gridbeat.npu.machine.instructions.gather import Gather as Gather
from gridbeat.npu.machine.instructions.load import Load as Load
from gridbeat.npu.machine.instructions.map import Map as Map
from gridbeat.npu.machine.instructions.mark import Mark as Mark
from gridbeat.npu.machine.instructions.multiply import Multiply as Multiply
from gridbeat.npu.machine.instructions.pool import Pool as Pool
from gridbeat.npu.machine.instructions.reduce import Reduce as Reduce
from gridbeat.npu.machine.instructions.repeat import Repeat as Repeat
from gridbeat.npu.machine.instructions.save import Save as Save
from gridbeat.npu.machine.instructions.share import Share as Share
from gridbeat.npu.machine.instructions.softmax import Softmax as Softmax
from gridbeat.npu.machine.instructions.step import Step as Step
from gridbeat.npu.machine.instructions.store import Store as Store
from gridbeat.npu.machine.instructions.vector import Vector as Vector
from gridbeat.npu.machine.instructions.wait import Wait as Wait

KINDS: tuple[type[Instruction], ...] = (
    *(Wait, Begin, Share, Step, Repeat, Mark),
    *(Fetch, Load, Save),
    *(Fill, Gather, Store, Add),
    *(Multiply, Chain, Pool, Vector, Softmax),
    *(Map, Reduce, Emit),
)
"""A kind's place here is its opcode."""

for _opcode, _kind in enumerate(KINDS):
    _kind.opcode = _opcode
