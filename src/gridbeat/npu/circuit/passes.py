"""The sequencers of the vector unit's three instructions."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring

from gridbeat.npu import machine
from gridbeat.npu.circuit.formats import COORDINATE, accumulator_bits, column_bits, view
from gridbeat.npu.circuit.loops import Loops, running, tally
from gridbeat.npu.circuit.parts import drive, pack, wire
from gridbeat.npu.circuit.steps import sequencer_ports, step_layout
from gridbeat.npu.machine.geometry import Geometry
from gridbeat.npu.machine.instructions.softmax import SOFTMAX_GAP


class _Sequencer(wiring.Component):
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(sequencer_ports(step_layout(geometry)))

    def _run_until(self, m: Module, last: object) -> None:
        drive(m, self, ending=self.active & last)
        running(m, self.active, start=self.start, stop=self.ending)


class PoolSequencer(_Sequencer):
    """Every tap of a window goes to the window's accumulator, and all but the first join what is there."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, pool = self._geometry, view(machine.Pool, self.current)
        counts = [pool.kernel_columns, pool.kernel_rows, pool.columns, pool.rows, pool.groups]
        loops = Loops(m, "taps", counts, clear=~self.active, step=self.active)
        self._run_until(m, loops.last)
        entry_bytes = g.tiles_per_slot
        strides = [
            pool.dilation_x * entry_bytes,
            pool.kernel_row_stride,
            pool.stride_x * entry_bytes,
            pool.row_stride,
            1,
        ]
        x = pool.x + loops.cursor("x", COORDINATE, [pool.dilation_x, 0, pool.stride_x, 0, 0])
        entry = tally(m, "entry", accumulator_bits(g), clear=~self.active, step=self.active & loops.ends[1])
        step = pack(
            self.step.shape(),
            valid=self.active,
            address=pool.source + loops.cursor("address", column_bits(g), strides),
            zero=pool.zero_point,
            outside=x[: COORDINATE.width] >= pool.width,
            windowed=1,
            y=pool.y + loops.cursor("y", COORDINATE, [0, pool.dilation_y, 0, pool.stride_y, 0]),
            output=self.active,
            keep=(pool.keep > 0) | (loops.numbers[0] != 1) | (loops.numbers[1] != 1),
            entry=pool.accumulator + entry,
        )
        drive(m, self, step=step)
        return m


class VectorSequencer(_Sequencer):
    """To activate, it repeats each step until every column has had an activation unit."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, vector = self._geometry, view(machine.Vector, self.current)
        counts = [Mux(vector.activate, g.activation_steps, 1), vector.columns, vector.rows, vector.groups]
        loops = Loops(m, "terms", counts, clear=~self.active, step=self.active)
        self._run_until(m, loops.last)
        term_ends = wire(m, self.active & loops.ends[0], "term_ends")
        address = loops.cursor("address", column_bits(g), [0, vector.column_stride, vector.row_stride, 1])
        column_shape, lanes = len(self.step.column), g.activation_lanes
        step = pack(
            self.step.shape(),
            valid=self.active,
            address=vector.source + address,
            zero=vector.zero_point,
            output=self.active,
            keep=vector.keep > 0,
            entry=vector.accumulator + tally(m, "entry", accumulator_bits(g), clear=~self.active, step=term_ends),
            column=tally(m, "column", column_shape, clear=~self.active | term_ends, step=self.active, stride=lanes),
        )
        drive(m, self, step=step)
        return m


class SoftmaxSequencer(_Sequencer):
    """After each pass it waits `SOFTMAX_GAP` cycles, for the results that the next pass needs."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        g, softmax, idle = self._geometry, view(machine.Softmax, self.current), wire(m, ~self.active, "idle")
        resting, passed = Signal(), Signal(3)
        working = wire(m, self.active & ~resting, "working")
        channels = Loops(m, "channels", [softmax.channels], clear=idle, step=working)
        gap = Loops(m, "gap", [SOFTMAX_GAP], clear=idle, step=resting)
        pass_ends = wire(m, resting & gap.last, "pass_ends")
        running(m, resting, start=working & channels.last, stop=pass_ends)

        to_do = wire(m, Cat(softmax.find_maximum, softmax.exponentiate, softmax.divide) & ~passed, "to_do")
        doing = wire(m, to_do & -to_do, "doing", len(to_do))
        pixel_ends = wire(m, pass_ends & (to_do == doing), "pixel_ends")
        m.d.sync += passed.eq(Mux(pixel_ends, 0, Mux(pass_ends, passed | doing, passed)))
        pixels = Loops(m, "pixels", [softmax.rows], clear=idle, step=pixel_ends)
        self._run_until(m, pixel_ends & pixels.last)

        new_pass = wire(m, idle | pass_ends, "new_pass")
        place = Loops(m, "place", [g.cols, g.tiles_per_slot], clear=new_pass, step=working)
        plane = tally(
            m, "plane", column_bits(g), clear=new_pass, step=working & place.last, stride=softmax.plane_stride
        )
        tile = tally(m, "tile", accumulator_bits(g), clear=new_pass, step=working & place.ends[0], stride=softmax.rows)
        pixel = wire(m, pixels.numbers[0] - 1, "pixel")
        raises, exponentiates, divides = (working & chosen for chosen in doing)
        step = pack(
            self.step.shape(),
            valid=raises | exponentiates,
            address=softmax.source + plane + pixel * g.tiles_per_slot + place.numbers[1] - 1,
            output=exponentiates | divides,
            entry=softmax.accumulator + tile + pixel,
            column=place.numbers[0] - 1,
            raises=raises,
            exponentiates=exponentiates,
            divides=divides,
            fresh=working & (softmax.keep <= 0) & (passed == 0) & (channels.numbers[0] == 1),
        )
        drive(m, self, step=step)
        return m
