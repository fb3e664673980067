"""Reading a `.nir` file a node at a time, so that an error can name the node."""

from pathlib import Path
from typing import Any

import h5py
import nir
from nir.serialization import hdf2dict

from gridbeat.errors import ModelError
from gridbeat.spiking.frontend.structure import SUPPORTED, unsupported

MAX_FILE_VALUES = 1 << 29
EXPORT_AGAIN = "export the network again with nir.write"


def read_graph(path: Path) -> nir.NIRGraph:
    """The graph, without `nir`'s type check: that refuses real exports whose shapes are clear."""
    if not path.is_file():
        raise ModelError("there is no such file")
    try:
        with h5py.File(path, "r") as file:
            _check_size(file["node"])
            fields = hdf2dict(file["node"])
    except (OSError, KeyError, ValueError, AttributeError, RuntimeError) as error:
        raise ModelError(f"not a readable NIR file ({error}); {EXPORT_AGAIN}") from None
    if str(fields.get("type")) != "NIRGraph":
        raise ModelError("the file holds no graph; wrap the node with nir.NIRGraph.from_list")
    return _node(fields, "")


def _check_size(root: h5py.Group) -> None:
    """Arrays are compressed, so a small file can declare more than memory holds."""
    sizes: dict[str, int] = {}
    root.visititems(lambda name, item: sizes.update({name: getattr(item, "size", 0) or 0}))
    if sum(sizes.values()) > MAX_FILE_VALUES:
        raise ModelError(
            f"its arrays hold {sum(sizes.values()):,} values, most of them in '{max(sizes, key=sizes.__getitem__)}', "
            f"and the limit is {MAX_FILE_VALUES:,}"
        )


def _node(fields: dict[str, Any], name: str) -> Any:
    try:
        kind = str(fields["type"])
        if kind == "NIRGraph":
            nodes = {key: _node(inner, f"{name}.{key}" if name else key) for key, inner in fields["nodes"].items()}
            edges = [(start.decode(), end.decode()) for start, end in fields["edges"]]
            return nir.NIRGraph(nodes, edges, type_check=False)
        if kind not in SUPPORTED:
            raise unsupported(name, kind)
        return nir.dict2NIRNode(fields)
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        place = f"node '{name}'" if name else "the graph"
        raise ModelError(f"{place} cannot be read ({type(error).__name__}: {error}); {EXPORT_AGAIN}") from None
