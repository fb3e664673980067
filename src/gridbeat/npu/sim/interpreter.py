"""The control processor: it runs instructions one at a time, in the program's order, on every share."""

import hashlib
from pathlib import Path
from typing import Any

from gridbeat.npu import machine
from gridbeat.npu.graph import Array
from gridbeat.npu.sim import dma, steering
from gridbeat.npu.sim.chain import chain
from gridbeat.npu.sim.decoding import decoder
from gridbeat.npu.sim.dense import multiply
from gridbeat.npu.sim.filling import fill, gather
from gridbeat.npu.sim.kernel import Fault, njit, wrapped
from gridbeat.npu.sim.state import Sizes, State
from gridbeat.npu.sim.storing import add, store_sums
from gridbeat.npu.sim.tables import Tables
from gridbeat.npu.sim.vector_unit import pool, softmax, vector

OPCODE_MASK = (1 << machine.layout(machine.Wait)[0].bits) - 1

WAIT, as_wait = machine.Wait.opcode, decoder(machine.Wait)
ASSIGN, as_assign = machine.Assign.opcode, decoder(machine.Assign)
BEGIN, as_begin = machine.Begin.opcode, decoder(machine.Begin)
SHARE, as_share = machine.Share.opcode, decoder(machine.Share)
MARK, as_mark = machine.Mark.opcode, decoder(machine.Mark)
STEP, as_step = machine.Step.opcode, decoder(machine.Step)
REPEAT, as_repeat = machine.Repeat.opcode, decoder(machine.Repeat)
FETCH, as_fetch = machine.Fetch.opcode, decoder(machine.Fetch)
LOAD, as_load = machine.Load.opcode, decoder(machine.Load)
SAVE, as_save = machine.Save.opcode, decoder(machine.Save)
FILL, as_fill = machine.Fill.opcode, decoder(machine.Fill)
GATHER, as_gather = machine.Gather.opcode, decoder(machine.Gather)
STORE, as_store = machine.Store.opcode, decoder(machine.Store)
ADD, as_add = machine.Add.opcode, decoder(machine.Add)
MULTIPLY, as_multiply = machine.Multiply.opcode, decoder(machine.Multiply)
CHAIN, as_chain = machine.Chain.opcode, decoder(machine.Chain)
POOL, as_pool = machine.Pool.opcode, decoder(machine.Pool)
VECTOR, as_vector = machine.Vector.opcode, decoder(machine.Vector)
SOFTMAX, as_softmax = machine.Softmax.opcode, decoder(machine.Softmax)


def _digest_of_sources() -> str:
    package = Path(__file__).parents[2]
    patterns = (
        "npu/sim/*.py",
        "npu/machine/**/*.py",
        "npu/graph/arithmetic.py",
        "activation/widths.py",
        "fixedpoint.py",
    )
    paths = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _compiled(digest: str) -> Any:
    """Numba's cache notices changes to this file and to a closure's values, but not to the code that it calls."""

    @njit(cache=True, nogil=True, _nrt=False, error_model="numpy", no_cfunc_wrapper=True)
    def execute(g: Sizes, state: State, tables: Tables, journal: Array) -> bool:
        """Runs until the program halts, which gives True, or with a journal until a store or a save is over."""
        _ = digest
        control, registers, buffer = state.control[0], state.registers, state.buffer
        if control.executed == 0:
            dma.fetch(0, machine.BOOT_INSTRUCTIONS, state.dram, state.program, state.fetched)
        while True:
            control.current = control.next
            control.next += 1
            control.executed += 1
            place = control.current & g.program_entries - 1
            if state.fetched[place] != control.current:
                raise Fault("is not in the program memory")
            code = state.program[place]
            opcode = code[0] & OPCODE_MASK
            if opcode == WAIT:
                if as_wait(code, registers).halt:
                    return True
            elif opcode == ASSIGN:
                steering.assign(as_assign(code, registers), state.shares)
            elif opcode == BEGIN:
                steering.begin(as_begin(code, registers), g, control, state.shares)
            elif opcode == SHARE:
                steering.deal(as_share(code, registers), control, state.shares)
            elif opcode == MARK:
                steering.mark(as_mark(code, registers), control)
            elif opcode == STEP:
                steering.step(as_step(code, registers), control, registers, state.loops)
            elif opcode == REPEAT:
                steering.repeat(as_repeat(code, registers), control, state.loops)
            elif opcode == FETCH:
                fetch = as_fetch(code, registers)
                dma.fetch(fetch.first, fetch.count, state.dram, state.program, state.fetched)
            elif opcode == LOAD:
                dma.load(as_load(code, registers), g, state.dram, buffer)
            elif opcode == SAVE:
                dma.save(as_save(code, registers), g, state.dram, buffer, journal)
            elif opcode > SOFTMAX:
                raise Fault("has no such opcode")
            else:
                for processor in range(g.processors):
                    share = state.shares[processor]
                    rows_left = min(share.size, wrapped(share.rows - registers[machine.ROWS_DONE]))
                    tiles_left = wrapped(share.tiles - registers[machine.TILES_DONE])
                    if min(rows_left, tiles_left) <= 0:
                        continue
                    rows, columns = state.rows[processor], state.columns[processor]
                    sums, settings = state.accumulators[processor], state.settings[processor]
                    if opcode == FILL:
                        filling = as_fill(code, registers)
                        steering.check_rotation(filling.rotation, g, state.places[processor])
                        fill(filling, g, share, state, processor)
                    elif opcode == GATHER:
                        window = as_gather(code, registers)
                        steering.check_rotation(window.rotation, g, state.places[processor])
                        gather(window, g, share, rows_left, buffer, rows)
                    elif opcode == STORE:
                        storing, look_ups = as_store(code, registers), state.tables[processor]
                        steering.check_rotation(storing.rotation, g, state.places[processor])
                        store_sums(storing, g, share, rows_left, tiles_left, sums, settings, look_ups, buffer, journal)
                    elif opcode == ADD:
                        adding, addends = as_add(code, registers), state.addends[processor]
                        add(adding, g, share, rows_left, tiles_left, sums, settings, addends)
                    elif opcode == MULTIPLY:
                        dense = as_multiply(code, registers)
                        multiply(dense, g, rows_left, tiles_left, rows, columns, sums, state.operands)
                    elif opcode == CHAIN:
                        strips = as_chain(code, registers)
                        chain(strips, g, share, rows_left, tiles_left, columns, sums, state.stream, state.tap_places)
                    elif opcode == POOL:
                        pool(as_pool(code, registers), g, share, rows_left, tiles_left, columns, sums)
                    elif opcode == VECTOR:
                        vector(as_vector(code, registers), g, rows_left, tiles_left, columns, sums, tables)
                    else:
                        softmax(
                            as_softmax(code, registers), g, rows_left, columns, sums, state.pixels[processor], tables
                        )
            if (len(journal) > 1) & ((opcode == STORE) | (opcode == SAVE)):
                return False

    return execute


execute = _compiled(_digest_of_sources())
