"""The chip's memories as the hazard checker sees them: for each cell, which later executions use it."""

from collections.abc import Sequence

import numpy as np

from gridbeat.npu.binary import Binary
from gridbeat.npu.compiler.verifier.execution import Execution
from gridbeat.npu.graph import Array
from gridbeat.npu.machine import SOFTMAX_ROWS, Engine
from gridbeat.npu.machine.geometry import (
    ACCUMULATOR_BANKS,
    ADDEND_ENTRIES,
    FLOAT_ENTRIES,
    SETTING_ENTRIES,
    TABLE_COUNT,
    TABLE_ENTRIES,
    TOTAL_ENTRIES,
)

DMA, FILL, COMPUTE, STORE = Engine


class Inspection:
    """Visits executions from the last to the first. Each is known by its age: 1 for the last, so 0 can mean none."""

    def __init__(self, binary: Binary, executions: Sequence[Execution]) -> None:
        self.binary, self.age, self._executions = binary, 0, executions
        self.findings: dict[str, None] = {}
        """A set that keeps its order."""

    def of_age(self, age: int) -> Execution:
        return self._executions[-age]

    @property
    def engine(self) -> Engine:
        """Of the execution being visited."""
        engine = self.of_age(self.age).instruction.engine
        assert engine is not None
        return engine

    def complain(self, what: str, *executions: Execution) -> None:
        self.findings[f"{what}: {' then '.join(map(self._name, executions))}"] = None

    def _name(self, execution: Execution) -> str:
        layer = self.binary.layer_names[self.binary.layer_of[execution.position]]
        return f"{type(execution.instruction).__name__} {execution.position} ({layer})"

    def require_before(self, ages: Array, what: str) -> None:
        """`ages` are of one engine, which starts them in order, so the oldest decides."""
        age = ages.max(initial=0)
        if age and not self.of_age(self.age).precedes(self.of_age(age)):
            self.complain(what, self.of_age(self.age), self.of_age(age))


class Memory:
    """For each cell and engine, the next execution that needs the cell, that writes it, and that writes it usefully.

    The last matters only if it is `shared` by processors.
    """

    def __init__(
        self,
        inspection: Inspection,
        name: str,
        size: int,
        readers: list[Engine],
        writers: list[Engine],
        shared: bool = False,
    ) -> None:
        self._inspection, self._name, self._size = inspection, name, size
        self.needs = {engine: np.zeros(size, np.int32) for engine in readers}
        self.writes = {engine: np.zeros(size, np.int32) for engine in writers}
        self._useful_writes = {engine: np.zeros(size, np.int32) for engine in writers if shared}

    def complain(self, what: str) -> None:
        self._inspection.complain(f"{self._name}: {what}", self._inspection.of_age(self._inspection.age))

    def read(self, cells: Array) -> None:
        if cells.size and not 0 <= cells.min() <= cells.max() < self._size:
            self.complain("data from outside it is used")
            return
        inspection, engine = self._inspection, self._inspection.engine
        for writer, ages in self.writes.items():
            if writer != engine:
                inspection.require_before(ages[cells], f"{self._name}: write after read")
        self.needs[engine][cells] = inspection.age

    def write(self, cells: Array) -> Array:
        """Says which of the `cells` are needed."""
        inspection, engine, needed = self._inspection, self._inspection.engine, np.zeros(cells.shape, bool)
        for ages in self.needs.values():
            readers = ages[cells]
            inspection.require_before(readers, f"{self._name}: read after write")
            needed |= readers > 0
            ages[cells] = 0
        for ages in self._useful_writes.values():
            writers = ages[cells]
            inspection.require_before(writers, f"{self._name}: write after write")
            if (writers == inspection.age).any():
                self.complain("two processors write one byte")
        self.writes[engine][cells] = inspection.age
        if self._useful_writes:
            self._useful_writes[engine][cells[needed]] = inspection.age
        return needed


class Memories:
    """All that one processor reaches."""

    def __init__(self, inspection: Inspection, buffer: Memory) -> None:
        g = inspection.binary.geometry

        def filled(name: str, size: int, reader: Engine) -> Memory:
            return Memory(inspection, name, size, [reader], [FILL])

        self.buffer = buffer
        self.rows = filled("row memory", g.rows * g.row_entries * g.slot_channels, COMPUTE)
        self.columns = filled("column memory", g.column_bytes * g.cols, COMPUTE)
        self.settings = filled("settings", SETTING_ENTRIES * g.setting_slots * g.slot_channels, STORE)
        self.tables = filled("tables", TABLE_COUNT * TABLE_ENTRIES, STORE)
        self.addends = filled("addends", ADDEND_ENTRIES * g.slot_channels, STORE)
        self.inbox = filled("inbox", g.wide * FLOAT_ENTRIES * g.cols, STORE)
        self.scratch = Memory(inspection, "scratch", g.wide * FLOAT_ENTRIES * g.cols, [STORE], [STORE])
        self.totals = Memory(inspection, "totals", TOTAL_ENTRIES, [STORE], [STORE])
        self.softmax_pixels = np.zeros(SOFTMAX_ROWS, bool)
        """Those whose maximum and sum a later instruction needs."""
        self.sums = Memory(
            inspection, "accumulators", g.accumulator_entries * g.cols, [COMPUTE, STORE], [COMPUTE, STORE]
        )
        self._inspection, self._bank_entries = inspection, g.accumulator_entries // ACCUMULATOR_BANKS
        self._banks = {engine: np.zeros(ACCUMULATOR_BANKS, int) for engine in (COMPUTE, STORE)}

    def occupy(self, first: int, entries: int) -> None:
        """Takes the banks of all accumulators that an instruction spans, whatever the share has left."""
        if entries:
            inspection = self._inspection
            banks = slice(first // self._bank_entries, (first + entries - 1) // self._bank_entries + 1)
            other = COMPUTE if inspection.engine is STORE else STORE
            inspection.require_before(self._banks[other][banks], "accumulators: a bank is shared")
            self._banks[inspection.engine][banks] = inspection.age
