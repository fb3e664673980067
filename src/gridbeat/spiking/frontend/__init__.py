"""NIR graphs as networks."""

from os import PathLike
from pathlib import Path

import nir

from gridbeat.errors import InputError, ModelError
from gridbeat.spiking.frontend.folding import fold
from gridbeat.spiking.frontend.reading import read_graph
from gridbeat.spiking.frontend.structure import Structure
from gridbeat.spiking.frontend.time_step import choose_dt
from gridbeat.spiking.network import Network


def load_network(source: str | PathLike[str] | nir.NIRGraph, dt: float | None = None, reset: str = "zero") -> Network:
    """The network in a `.nir` file or a graph, discretised by forward Euler with a step of `dt` seconds."""
    if reset not in ("zero", "subtract"):
        raise InputError(f"--reset is zero or subtract, not {reset!r}")
    in_memory = isinstance(source, nir.NIRGraph)
    try:
        structure = Structure(source if in_memory else read_graph(Path(source)))
        name = "graph" if in_memory else Path(source).name
        return fold(structure, name, choose_dt(structure.nodes, dt), subtract=reset == "subtract")
    except (ModelError, InputError) as error:
        raise type(error)(f"{'the NIR graph' if in_memory else source}: {error}") from None
