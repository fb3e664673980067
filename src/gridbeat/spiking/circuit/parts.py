"""Tables, and the two pipeline stages that every table walk is made of."""

from collections.abc import Iterable
from typing import Any

from amaranth import Module, Mux, Shape, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from gridbeat.spiking.formats import WORD_BITS, Field, Format, Formats, Table


def shape_of(field: Field) -> Shape:
    return Shape(field.bits, field.signed)


def layout_of(form: Format) -> data.StructLayout:
    return data.StructLayout({name: shape_of(field) for name, field in form.fields.items()})


def load_layout(formats: Formats) -> data.StructLayout:
    """One write to a table."""
    deepest = max(form.depth for form in (*formats.core.values(), *formats.host.values()))
    return data.StructLayout({"valid": 1, "table": Table, "index": range(max(2, deepest)), "word": WORD_BITS})


def control_layout(formats: Formats) -> data.StructLayout:
    """What the sequencer tells every core."""
    slot, delay = shape_of(formats.slot), shape_of(formats.delay)
    return data.StructLayout(
        {
            "go": 1,  # for one cycle: update the neurons of `level`
            "level": shape_of(formats.level),
            "now": delay,  # this step's place in the ring of sums
            "ring_mask": delay,
            "clear": 1,  # zero the neuron in `slot`, and its sum at `now`
            "peek": 1,  # show the voltage in `slot` from the next cycle on
            "slot": slot,
        }
    )


def loaded_table(m: Module, table: Table, forms: dict[Table, Format], load: Any) -> Any:
    """The read port of a memory that the load port writes."""
    m.submodules[table.name.lower()] = store = memory.Memory(
        shape=layout_of(forms[table]), depth=max(2, forms[table].depth), init=[]
    )
    write = store.write_port()
    m.d.comb += [write.en.eq(load.valid & (load.table == table)), write.addr.eq(load.index), write.data.eq(load.word)]
    return store.read_port()


def any_of(values: Iterable[Any]) -> Value:
    """The bitwise OR, as a balanced tree."""
    items = list(values)
    half = len(items) // 2
    return any_of(items[:half]) | any_of(items[half:]) if half else Value.cast(items[0])


def read_stage(m: Module, name: str, port: Any, address: Any, valid: Any) -> tuple[Any, Signal]:
    """A stream of what `port` reads, one cycle late and held until taken, and whether `address` is taken."""
    words = stream.Signature(port.data.shape()).create(path=(name,))
    ready = Signal(name=f"{name}_takes")
    m.d.comb += [
        ready.eq(~words.valid | words.ready),
        port.addr.eq(address),
        port.en.eq(valid & ready),
        words.payload.eq(port.data),
    ]
    with m.If(ready):
        m.d.sync += words.valid.eq(valid)
    return words, ready


def read_runs(m: Module, name: str, port: Any, runs: Any) -> Any:
    """A stream of every word in each (start, count) of `runs`: one a cycle, with no gap between runs."""
    run = runs.payload
    offset = Signal.like(run.count, name=f"{name}_offset")
    words, ready = read_stage(m, name, port, run.start + offset, runs.valid & (run.count != 0))
    last = offset + 1 >= run.count
    m.d.comb += runs.ready.eq(ready & last)
    with m.If(runs.valid & ready):
        m.d.sync += offset.eq(Mux(last, 0, offset + 1))
    return words


class Link(wiring.Signature):
    """The wires between a unit and the router, as the unit sees them."""

    def __init__(self, formats: Formats) -> None:
        super().__init__(
            {
                "request": Out(1),  # the output FIFO holds `packet`
                "packet": Out(layout_of(formats.packet)),
                "processed": In(1),  # in the same cycle: the router has it
                "write": In(1),  # a cycle later, at the destination
                "neuron": In(shape_of(formats.address)),  # a cycle after that
                "taken": Out(1),  # a packet leaves the input FIFO
                "promised": In(range(formats.chip.fifo_depth + 1)),  # packets in the input FIFO or on their way to it
            }
        )
