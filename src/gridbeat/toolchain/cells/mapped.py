"""A design in a library's cells: its area and clock, and the energy of its runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from gridbeat.toolchain.cells.clock_tree import clock_tree
from gridbeat.toolchain.cells.energy import CLOCK_TREE, energy_of, require_power_tables
from gridbeat.toolchain.cells.library import Library
from gridbeat.toolchain.cells.macros import tiling_of
from gridbeat.toolchain.cells.mapping import map_to_cells, require_mappable
from gridbeat.toolchain.cells.netlist import Memory, read_netlist
from gridbeat.toolchain.cells.results import Block, CellSynthesis, MappedMemory
from gridbeat.toolchain.cells.timing import time_netlist
from gridbeat.toolchain.design import Design
from gridbeat.toolchain.port_logs import PortLog


class Mapped:
    def __init__(self, design: Design, library: Library) -> None:
        require_mappable(design)
        self.top, self.library = design.top, library
        self.netlist = read_netlist(map_to_cells(design, library), design.verilog(), design.top, library)
        self.timing = time_netlist(self.netlist, library)

    def summary(self) -> CellSynthesis:
        netlist, tree = self.netlist, clock_tree(self.netlist, self.library)
        cells = [(each.block, each.cell) for each in netlist.gates + netlist.flip_flops]
        cells += [(CLOCK_TREE, tree.buffer)] * tree.buffers
        blocks: dict[str, Block] = defaultdict(Block)
        types = {cell.name: cell for _, cell in cells}
        for (name, kind), count in Counter((block, cell.name) for block, cell in cells).items():
            blocks[name].cells += count
            blocks[name].logic_mm2 += count * types[kind].area / 1e6
            blocks[name].flip_flops += count * (kind == self.library.flip_flop.name)
        for memory in netlist.memories:
            blocks[memory.block].memory_bits += memory.words * memory.bits
        for name, path in self.timing.paths.items():
            blocks[name].worst_path = path
        memories = sorted(map(self._mapped_memory, netlist.memories), key=lambda memory: memory.name)
        areas = [memory.area_mm2 for memory in memories if memory.area_mm2 is not None]
        critical = max(self.timing.paths.values(), key=lambda path: path.delay_ps)
        found = CellSynthesis(
            top=self.top,
            library=self.library.name,
            cells=len(cells),
            flip_flops=len(netlist.flip_flops),
            logic_mm2=sum(block.logic_mm2 for block in blocks.values()),
            memory_mm2=sum(areas) if len(areas) == len(memories) else None,
            leakage_mw=sum(cell.leakage for _, cell in cells) / 1e6,
            clock_mhz=round(1e6 / critical.delay_ps, 1),
            critical_path=critical,
            blocks=dict(sorted(blocks.items())),
            memories=memories,
            cell_types=dict(sorted(Counter(cell.name for _, cell in cells).items())),
        )
        if found.memory_mm2 is None:
            found.notes.append(
                "The library has no macro with a read port and a write port, so memories have no area "
                "and are timed as flip-flops."
            )
        if not found.leakage_mw:
            found.warnings.append("The library states no leakage, so none is counted.")
        return found

    def with_energy(
        self,
        logs: Sequence[PortLog],
        clock_mhz: float,
        inferences: int = 1,
        progress: Callable[[int, int], None] | None = None,
    ) -> CellSynthesis:
        """The summary, with the mean energy of the `inferences` that the logs hold. The clock sets only leakage."""
        from gridbeat.toolchain.cells.switching import replay  # it loads Numba

        require_power_tables(self.library)
        found, run, scale = self.summary(), replay(self.netlist, logs, progress), 1e-9 / inferences
        energy = energy_of(self.netlist, self.library, self.timing.transitions, run, clock_mhz)
        found.cycles = run.cycles / inferences
        found.logic_energy_uj = scale * sum(energy.by_cause.values())
        found.logic_energy_by_cause_uj = {cause: scale * spent for cause, spent in energy.by_cause.items()}
        for name, block in found.blocks.items():
            block.logic_energy_uj = scale * energy.by_block.get(name, 0)
        return found

    def _mapped_memory(self, memory: Memory) -> MappedMemory:
        tiling = tiling_of(memory, self.library)
        macro, count, area = (tiling.macro.name, tiling.copies, tiling.area / 1e6) if tiling else (None, None, None)
        return MappedMemory(
            name=memory.name, words=memory.words, bits=memory.bits, macro=macro, macros=count, area_mm2=area
        )
