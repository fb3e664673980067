"""Mapping a design to a library's gates, with Yosys and ABC."""

from pathlib import Path

from gridbeat.errors import FitError
from gridbeat.toolchain.cells.library import BUFFER, FlipFlop, Library
from gridbeat.toolchain.cells.writing import liberty_text
from gridbeat.toolchain.design import Design
from gridbeat.toolchain.programs import find_program
from gridbeat.toolchain.synthesis import require_yosys, run_yosys

FLIP_FLOP = "flip_flop"
"""The cell type that stands for the library's, with pins C, D and Q, where Q may be inverted."""
MOST_WORDS_IN_FLIP_FLOPS = 16
MOST_CELLS = 700_000
"""Yosys runs in 4 GiB, and takes about 5 KiB for each."""
MEMORIES = "t:$mem_v2"
READ_UNCLOCKED = " ".join(f"r:RD_PORTS={ports} r:RD_CLK_ENABLE<{2**ports - 1} %i" for ports in range(1, 17))
STEPS = (
    "setattr -unset init w:*",  # a chip's registers power up with any value
    "opt_expr -mux_undef; opt_merge; opt_reduce; opt_dff -nosdff; opt_clean; wreduce",
    "memory_share -nowiden -nosat; memory_collect",  # the Verilog writes each byte of a word on its own
    f"memory_map {MEMORIES} r:SIZE<={MOST_WORDS_IN_FLIP_FLOPS} %i {MEMORIES} r:WR_PORTS=0 %i",
    # A macro reads on a clock edge, so one that must answer within the cycle becomes flip-flops too.
    f"memory_dff; memory_map {READ_UNCLOCKED}",
    "setundef -zero; opt -fast -nosdff; alumacc; opt_clean",
    "techmap -map +/choices/han-carlson.v -map +/techmap.v; setundef -zero; opt -fast -nosdff",
    "dfflegalize -cell $_DFF_P_ x; rename -wire t:$_DFF_P_; techmap -map flip_flop.v; techmap",
    "abc -liberty gates.lib -constr ports.txt -script abc.txt",
    "opt_clean -purge; write_json result",
)
ABC_STEPS = ("strash", "&get -n", "&dch", "&nf", "&put", "topo", "buffer -p -N 10", "upsize", "dnsize")


def require_mappable(design: Design) -> None:
    """Refuses at once what would fail after minutes."""
    if design.rough_cells > MOST_CELLS:
        raise FitError(
            f"this chip's {design.top} would be about {round(design.rough_cells, -4):,} cells, and Yosys can map "
            f"{MOST_CELLS:,}; use --chip tiny, or --set fewer processors, rows, columns or cores"
        )
    find_program("sta")
    require_yosys()


def map_to_cells(design: Design, library: Library) -> Path:
    """Yosys's JSON of the flat netlist: gates, flip-flops and whole memories."""
    load = library.flip_flop.inputs[1].capacitance
    driver = min(library.single_input_gates(BUFFER), key=lambda gate: gate.area)
    files = {
        "gates.lib": liberty_text(library, library.gates.values()),
        "flip_flop.v": _flip_flop_rule(library.flip_flop),
        "ports.txt": f"set_driving_cell {driver.name}\nset_load {load:g}\n",
        "abc.txt": "\n".join(ABC_STEPS) + "\n",
    }
    cells = f"read_liberty -lib gates.lib; read_verilog -lib {FLIP_FLOP}_cell.v"
    files[f"{FLIP_FLOP}_cell.v"] = f"module {FLIP_FLOP}(input C, input D, output Q); endmodule\n"
    return run_yosys(design, "; ".join([cells, *STEPS]), files, roms=False)


def _flip_flop_rule(cell: FlipFlop) -> str:
    return (
        "module \\$_DFF_P_ (input C, input D, output Q);\n"
        f"  wire state;\n  {FLIP_FLOP} _TECHMAP_REPLACE_ (.C(C), .D(D), .Q(state));\n"
        f"  assign Q = {'' if cell.function.truth == BUFFER else '~'}state;\nendmodule\n"
    )
