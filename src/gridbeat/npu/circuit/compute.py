"""The compute engine's control, which all processors share: each runs the same steps on its own memories."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import Out

from gridbeat.activation import Mode
from gridbeat.fixedpoint import Rounding
from gridbeat.npu import machine
from gridbeat.npu.circuit.accumulators import Merge
from gridbeat.npu.circuit.chain import ChainSequencer
from gridbeat.npu.circuit.formats import accumulator_bits, field_bits, is_kind, view
from gridbeat.npu.circuit.loops import up_or_down
from gridbeat.npu.circuit.parts import delayed, drive, first_of, history, pack, register, wire
from gridbeat.npu.circuit.passes import PoolSequencer, SoftmaxSequencer, VectorSequencer
from gridbeat.npu.circuit.queues import engine_ports
from gridbeat.npu.circuit.rescaling import FIRST_SHIFT, nudge
from gridbeat.npu.circuit.steps import step_layout
from gridbeat.npu.circuit.tiles import MultiplySequencer, dense_layout
from gridbeat.npu.circuit.vector import INPUT_SHIFT, SCALING, VECTOR_SETTINGS
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.columnwise import WINDOW
from gridbeat.npu.machine.instructions.multiply import drain_cycles
from gridbeat.npu.machine.instructions.softmax import SOFTMAX_GAP
from gridbeat.npu.machine.instructions.vector import ACTIVATION, VECTOR

SEQUENCERS: dict[type[machine.Instruction], Any] = {
    machine.Multiply: MultiplySequencer,
    machine.Chain: ChainSequencer,
    machine.Pool: PoolSequencer,
    machine.Vector: VectorSequencer,
    machine.Softmax: SoftmaxSequencer,
}
REQUEST_LEAD = 2
"""Cycles from a request to the accumulators to its value."""
EMPTY_MAXIMUM = -256
LOWEST_CODE = -(1 << 15)


def columnwise_ports(geometry: Geometry, flow: Any) -> dict[str, Any]:
    """What the engine sends to the processors. All but `request` is a cycle behind the sequencers.

    `request` asks the accumulators of the columns in `reads` and `writes`, two cycles before their values.
    """
    g, entry = geometry, accumulator_bits(geometry)
    request = StructLayout({"reads": g.cols, "read_entry": entry, "writes": g.cols, "write_entry": entry})
    shapes = {
        **{"dense": dense_layout(g), "step": step_layout(g), "height": field_bits(machine.Pool, "height")},
        **{"chaining": 1, "length": range(g.rows + 1), "request": request},
        **{"from_array": 1, "merge": Merge, "settings": VECTOR_SETTINGS},
    }
    return {name: flow(shape) for name, shape in shapes.items()}


class ComputeEngine(wiring.Component):
    """Only an instruction that `follows_closely` starts before the last has finished, so the settings stay put."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__({**engine_ports(machine.Engine.COMPUTE), **columnwise_ports(geometry, Out)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g = self._geometry
        units = {kind: unit(g) for kind, unit in SEQUENCERS.items() if g.chains or kind is not machine.Chain}
        coming = {kind: is_kind(self.head.word, kind) for kind in SEQUENCERS}
        running = {kind: register(m, coming[kind], f"runs_{kind.__name__.lower()}", when=self.start) for kind in coming}
        for kind, unit in units.items():
            m.submodules[kind.__name__.lower()] = unit
            drive(m, unit, start=self.start & coming[kind], current=self.current)
        activates = running[machine.Vector] & view(machine.Vector, self.current).activate | running[machine.Softmax]
        self._keep_time(m, units, coming, running, activates)

        step = first_of(((unit.active, unit.step) for kind, unit in units.items() if kind is not machine.Multiply), 0)
        chaining = units[machine.Chain].active if g.chains else Const(0)
        m.d.sync += [
            self.step.eq(step),
            self.dense.eq(Mux(units[machine.Multiply].active, units[machine.Multiply].step, 0)),
            self.chaining.eq(chaining),
        ]
        drive(m, self, height=register(m, view(machine.Pool, self.current).height, "window_height"))
        drive(m, self, length=register(m, view(machine.Chain, self.current).length, "chain_length"))
        self._settle(m, running, activates)
        self._request(m)
        return m

    def _keep_time(self, m: Module, units: Any, coming: Any, running: Any, activates: Any) -> None:
        g = self._geometry
        ending = {kind: units[kind].ending if kind in units else Const(0) for kind in SEQUENCERS}
        endings = [
            (ending[machine.Multiply], drain_cycles(g)),
            (ending[machine.Chain] | ending[machine.Pool], WINDOW),
            (ending[machine.Vector] & ~activates, VECTOR),
            (ending[machine.Vector] & activates, VECTOR + ACTIVATION),
            (ending[machine.Softmax], VECTOR + ACTIVATION - SOFTMAX_GAP),
        ]
        ended = [history(m, flag, cycles - 1, f"ended{index}")[-1] for index, (flag, cycles) in enumerate(endings)]
        unfinished = Signal(range(drain_cycles(g) + WINDOW))
        m.d.sync += unfinished.eq(up_or_down(unfinished, self.start, self.finishing))
        closely = Cat(
            coming[kind] & running[kind] & (unit.ending | ~unit.active)
            for kind, unit in units.items()
            if kind.follows_closely(kind)
        )
        drive(m, self, finishing=Cat(*ended).any(), free=(unfinished == 0) | closely.any())

    def _settle(self, m: Module, running: Any, activates: Any) -> None:
        pool, vector, softmax = (view(kind, self.current) for kind in (machine.Pool, machine.Vector, machine.Softmax))
        is_softmax, takes_maximum = running[machine.Softmax], running[machine.Pool] & pool.maximum
        shift = wire(m, Mux(is_softmax, softmax.shift, vector.shift), "shift")
        up, down = (nudge(shift, Const(Rounding.TWICE), Const(negative))[INPUT_SHIFT:] for negative in (0, 1))
        scaling = pack(
            SCALING,
            multiplier=Mux(is_softmax, softmax.multiplier, vector.multiplier),
            nudge_up=up,
            nudge_down=down,
            last_shift=shift - FIRST_SHIFT,
            offset=Mux(is_softmax, 0, vector.offset),
            low=Mux(is_softmax, LOWEST_CODE, vector.low),
            high=Mux(is_softmax, 0, vector.high),
        )
        settings = pack(
            VECTOR_SETTINGS,
            scaling=scaling,
            pools=running[machine.Pool],
            padding=Mux(takes_maximum, EMPTY_MAXIMUM, 0),
            activates=activates,
            softmax=is_softmax,
            add_up=softmax.add_up,
            mode=Mux(is_softmax, Mode.SOFTMAX, vector.mode),
            alpha=vector.alpha,
        )
        merges = [(is_softmax, Merge.REPLACE), (takes_maximum, Merge.MAXIMUM), (running[machine.Vector], vector.merge)]
        drive(
            m, self, settings=register(m, settings, "settled"), merge=register(m, first_of(merges, Merge.ADD), "merges")
        )
        drive(m, self, from_array=register(m, running[machine.Multiply] | running[machine.Chain], "array_results"))

    def _request(self, m: Module) -> None:
        """Delays each output's place until its value is due, which depends on the way that the value takes."""
        g, step, settings = self._geometry, self.step, self.settings
        place = StructLayout({"keep": 1, "entry": accumulator_bits(g), "column": len(step.column)})
        windowed = self.from_array | settings.pools

        def due(flag: Any, cycles: int, name: str) -> Any:
            """A cycle before the request, which is a register."""
            lag = cycles - REQUEST_LEAD - 2
            return history(m, flag, lag, name)[-1], places[lag]

        places = [pack(place, keep=step.keep, entry=step.entry, column=step.column)]
        while len(places) < VECTOR + ACTIVATION - REQUEST_LEAD - 1:
            places.append(delayed(m, places[-1], 1, f"place{len(places)}"))
        soon, soon_place = due(step.output & windowed, WINDOW, "windowed")
        plain, plain_place = due(step.output & ~windowed & ~settings.activates, VECTOR, "plain")
        late, late_place = due(step.output & settings.activates, VECTOR + ACTIVATION, "activated")
        dividing, _ = due(step.divides, VECTOR, "dividing")

        written = wire(m, first_of([(soon, soon_place), (plain, plain_place)], late_place), "written", place)
        lanes = g.activation_lanes
        chosen = Cat(late_place.column == Mux(settings.softmax, col, col // lanes * lanes) for col in range(g.cols))
        writes = wire(m, (soon | plain).replicate(g.cols) | Mux(late, chosen, 0), "writes")
        m.d.sync += self.request.eq(
            pack(
                self.request.shape(),
                reads=Mux(written.keep, writes, 0) | dividing << plain_place.column,
                read_entry=Mux(dividing, plain_place.entry, written.entry),
                writes=writes,
                write_entry=written.entry,
            )
        )
