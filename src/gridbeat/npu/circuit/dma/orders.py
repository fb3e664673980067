"""A fetch, a load or a save in one form, with what follows from its fields worked out once."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib.data import StructLayout
from amaranth.utils import exact_log2

from gridbeat.npu import machine
from gridbeat.npu.circuit.formats import buffer_bits, field_bits, is_kind, view
from gridbeat.npu.circuit.parts import index_bits, pack, wire
from gridbeat.npu.machine.geometry import Geometry

DRAM_FIELDS = ("dram", "run_stride", "line_stride", "block_stride")
LIMITS = ("length_left", "lines_left", "bytes_left")


def lane_bytes(geometry: Geometry) -> int:
    """What one word and one beat can have in common."""
    return min(geometry.word_bytes, geometry.beat_bytes)


def target_bits(geometry: Geometry) -> int:
    """Of an address in the buffer, or of one in the program memory, which counts lanes."""
    program_lanes = geometry.program_entries * machine.INSTRUCTION_BYTES // lane_bytes(geometry)
    return max(buffer_bits(geometry), index_bits(program_lanes))


def count_bits(geometry: Geometry) -> int:
    """Of a number of bytes up to a whole beat."""
    return geometry.beat_bytes.bit_length()


def order_layout(geometry: Geometry) -> StructLayout:
    """A transfer's fields, and these.

    With `whole_beats`, each run counts as one piece. A piece has `piece_bytes` either way. A run's first beat has at
    least `assured` of its bytes, and its first cycle moves at most `opening`. `more_beats` follow that beat.
    """
    counts = ("width", "words", "length", "runs", "lines", "blocks")
    return StructLayout(
        {
            **{"fetching": 1, "saving": 1, "whole_beats": 1},
            **dict.fromkeys(DRAM_FIELDS, 32),
            **dict.fromkeys(("buffer", "block_words"), target_bits(geometry)),
            **{name: field_bits(machine.Save, name) for name in counts},
            "piece_bytes": field_bits(machine.Save, "run_bytes" if geometry.dma_ports > 1 else "width"),
            **dict.fromkeys(("assured", "opening"), count_bits(geometry)),
            "more_beats": 32 - exact_log2(geometry.beat_bytes),
            **dict.fromkeys(LIMITS, signed(32)),
        }
    )


def order_of(m: Module, geometry: Geometry, instruction: Any, dram_base: Any) -> Any:
    """A fetch becomes one aligned run of pieces that are each a lane."""
    g, lane = geometry, lane_bytes(geometry)
    fetch, transfer = view(machine.Fetch, instruction), view(machine.Save, instruction)
    fetching = wire(m, is_kind(instruction.word, machine.Fetch), "fetching")
    saving = wire(m, is_kind(instruction.word, machine.Save), "saving")
    first, size = (value.shift_left(exact_log2(machine.INSTRUCTION_BYTES)) for value in (fetch.first, fetch.count))
    fetched = {"dram": first, "buffer": first[exact_log2(lane) :], "run_bytes": size, "width": lane, "words": 1}
    fetched |= {"length": size[exact_log2(lane) :], "runs": 1, "lines": 1, "blocks": 1}
    fields = {name: Mux(fetching, value, getattr(transfer, name)) for name, value in fetched.items()}
    fields |= {name: getattr(transfer, name) for name in (*DRAM_FIELDS[1:], "block_words", *LIMITS)}

    size_bits = exact_log2(g.beat_bytes)
    finer = Cat(*(transfer.grain == bit for bit in range(size_bits)), transfer.grain >= size_bits)
    assured = wire(m, Mux(fetching, g.beat_bytes, finer), "assured", count_bits(g))
    straddles = wire(m, (assured < lane) & (assured < transfer.width), "straddles")
    whole_beats = wire(m, fetching | _fills_words(g, transfer, saving) if g.dma_ports > 1 else Const(0), "whole_beats")
    run_bytes = fields.pop("run_bytes")
    fields |= {name: Mux(whole_beats, 1, fields[name]) for name in ("words", "length")}
    fields["dram"] += dram_base
    return pack(
        order_layout(g),
        **fields,
        fetching=fetching,
        saving=saving,
        whole_beats=whole_beats,
        piece_bytes=Mux(whole_beats, run_bytes, fields["width"]),
        assured=assured,
        opening=Mux(straddles, 0, Mux(whole_beats, assured, lane)),
        more_beats=(run_bytes + (g.beat_bytes - 1 - assured))[size_bits:],
    )


def _fills_words(geometry: Geometry, transfer: Any, saving: Any) -> Any:
    power_of_two = (transfer.words & transfer.words - 1) == 0
    return (transfer.width == transfer.words.shift_left(exact_log2(geometry.word_bytes))) & (power_of_two | ~saving)
