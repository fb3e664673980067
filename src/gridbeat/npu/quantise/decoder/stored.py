"""The quantised model as a file in the cache folder."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from gridbeat.npu.frontend import checkpoint as frontend
from gridbeat.npu.frontend.checkpoint import Checkpoint
from gridbeat.npu.frontend.checkpoint.decoder import Norm
from gridbeat.npu.frontend.checkpoint.folder import library
from gridbeat.npu.graph import floats
from gridbeat.npu.graph.floats import Floats
from gridbeat.npu.graph.wide import Matrix, operations
from gridbeat.npu.quantise import matrices
from gridbeat.npu.quantise.decoder import samples
from gridbeat.npu.quantise.decoder.layers import Quantiser
from gridbeat.toolchain.cache import cached

Progress = Callable[[int, int], None]

HEAD_PIECE = 8192
"""The most outputs in a piece of the head, so that a small buffer holds them."""


class QuantisedDecoder:
    """Nothing is read or quantised until a part is asked for. The final norm and the head are one layer more."""

    def __init__(self, checkpoint: Checkpoint, bits: int, texts: Sequence[list[int]] | None = None) -> None:
        self._checkpoint, self.decoder, self.bits, self._texts = checkpoint, checkpoint.decoder, bits, texts
        self._path: Path | None = None

    @cached_property
    def sequences(self) -> list[list[int]]:
        """What it is calibrated on."""
        return samples.windows(self._checkpoint, self._texts or samples.bundled(self._checkpoint), self.bits)

    @property
    def calibration_note(self) -> str:
        own = "gridbeat's own text" if self._checkpoint.tokenizer else "random ids"
        source = "the text given" if self._texts else f"{own}; --calibration gives other text"
        return f"Calibrated on {sum(map(len, self.sequences)):,} tokens of {source}."

    def matrix(self, role: str, layer: int) -> Matrix:
        return Matrix(**self._fields(f"{layer}.{role}", Matrix._fields))

    def head(self, piece: int) -> Matrix:
        return self.matrix(f"head.{piece}", self.decoder.layers)

    def norm(self, role: str, layer: int) -> Norm:
        return Norm(**self._fields(f"{layer}.{role}", Norm._fields))

    def embedded(self, ids: Sequence[int]) -> Floats:
        """The host's look-up, in a table of 8 bits with a scale for each token."""
        rows = matrices.in_8_bits(self._checkpoint.weights.embedded(ids).T)
        return (rows.codes * rows.scales).T

    def positions(self, count: int) -> Floats:
        return self._checkpoint.weights.positions(count)

    def prepare(self, progress: Progress | None = None) -> Path:
        """Makes the file, unless the cache has it. `progress` is told of the layers quantised."""
        self._path = self._path or cached("quantised.safetensors", self._key(), partial(self._write, progress))
        return self._path

    def _key(self) -> list[object]:
        """With the code that does the work, so that another version's file is never taken."""
        folders = Path(__file__).parent, Path(frontend.__file__).parent
        code = [*(path for folder in folders for path in sorted(folder.glob("*.py")))]
        code += [Path(str(module.__file__)) for module in (matrices, floats, operations)]
        settings = vars(self.decoder) | {"biased": sorted(self.decoder.biased)}
        return [*self._checkpoint.weights.digest(), settings, self.bits, self.sequences, *code]

    def _write(self, progress: Progress | None, scratch: Path) -> Path:
        arrays = {}
        quantiser = Quantiser(self.decoder, self._checkpoint.weights, self.bits, self.sequences)
        for layer, parts in enumerate(quantiser.layers()):
            if isinstance(head := parts.pop("head", None), Matrix):
                for piece, start in enumerate(range(0, self.decoder.vocabulary, HEAD_PIECE)):
                    parts[f"head.{piece}"] = matrices.columns(head, slice(start, start + HEAD_PIECE))
            for role, part in parts.items():
                for field, values in part._asdict().items():
                    if values is not None:
                        arrays[f"{layer}.{role}.{field}"] = np.ascontiguousarray(values)
            if progress:
                progress(layer + 1, self.decoder.layers + 1)
        library("safetensors.numpy").save_file(arrays, scratch / "quantised")
        return scratch / "quantised"

    def _fields(self, prefix: str, fields: Sequence[str]) -> dict[str, Any]:
        with library("safetensors").safe_open(self.prepare(), "np") as file:
            stored = set(file.keys())
            return {field: file.get_tensor(key) for field in fields if (key := f"{prefix}.{field}") in stored}
