"""A checkpoint's tensors under neutral names. Each is read when asked for, and none is kept."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
import numpy as np

from gridbeat.errors import ModelError
from gridbeat.npu.frontend.checkpoint.decoder import Decoder, Dense, DenseRole, Norm, NormRole
from gridbeat.npu.frontend.checkpoint.folder import Folder, library
from gridbeat.npu.graph.floats import Floats

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
HEAD = "lm_head.weight"
PREFIX = re.compile(r"^(model|transformer)\.")
BUFFERS = re.compile(r"\.attn\.(masked_)?bias$|\.inv_freq$")
"""Masks and frequencies that older versions of transformers saved."""

LLAMA_NAMES = {
    "embedding": ("embed_tokens",),
    "attention_norm": ("layers.{}.input_layernorm",),
    "qkv": ("layers.{}.self_attn.q_proj", "layers.{}.self_attn.k_proj", "layers.{}.self_attn.v_proj"),
    "query_norm": ("layers.{}.self_attn.q_norm",),
    "key_norm": ("layers.{}.self_attn.k_norm",),
    "out": ("layers.{}.self_attn.o_proj",),
    "mlp_norm": ("layers.{}.post_attention_layernorm",),
    "up": ("layers.{}.mlp.gate_proj", "layers.{}.mlp.up_proj"),
    "down": ("layers.{}.mlp.down_proj",),
    "final_norm": ("norm",),
}
GPT2_NAMES = {
    "embedding": ("wte",),
    "positions": ("wpe",),
    "attention_norm": ("h.{}.ln_1",),
    "qkv": ("h.{}.attn.c_attn",),
    "out": ("h.{}.attn.c_proj",),
    "mlp_norm": ("h.{}.ln_2",),
    "up": ("h.{}.mlp.c_fc",),
    "down": ("h.{}.mlp.c_proj",),
    "final_norm": ("ln_f",),
}


class Weights:
    """Making one checks every tensor's name, type and shape against the decoder."""

    def __init__(self, folder: Folder, decoder: Decoder) -> None:
        self._place, self._decoder = folder.place, decoder
        self._inputs_first = decoder.family == "gpt2"
        self._names = GPT2_NAMES if decoder.family == "gpt2" else LLAMA_NAMES
        self._files = _files_of(folder)
        self._homes: dict[str, tuple[Path, str]] = {}
        found = {}
        for path in self._files:
            with self._opened(path) as file:
                for key in file.keys():  # noqa: SIM118  (it is no dict)
                    name, tensor = PREFIX.sub("", key), file.get_slice(key)
                    self._homes[name] = path, key
                    found[name] = tensor.get_dtype(), tuple(tensor.get_shape())
        (embedding,) = self._modules("embedding")
        self._embedding = f"{embedding}.weight"
        self._head = HEAD if HEAD in found or not decoder.tied else self._embedding
        if decoder.tied and self._embedding not in found:  # of two tied tensors, either may be the one saved
            self._embedding = self._head
        self._check(found)

    def digest(self) -> list[str]:
        """Of the files' contents."""
        digests = []
        for path in self._files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return digests

    def embedded(self, ids: Sequence[int]) -> Floats:
        path, key = self._homes[self._embedding]
        with self._opened(path) as file:
            table = file.get_slice(key)
            return self._finite(key, np.concatenate([table[token : token + 1] for token in ids]))

    def positions(self, count: int) -> Floats:
        return self._read(f"{self._modules('positions')[0]}.weight")[:count]

    def norm(self, role: NormRole | str, layer: int = 0) -> Norm:
        (module,) = self._modules(role, layer)
        return Norm(self._read(f"{module}.weight"), self._read(f"{module}.bias") if self._decoder.centred else None)

    def dense(self, role: DenseRole, layer: int) -> Dense:
        modules = self._modules(role, layer)
        weights = np.concatenate([self._read(f"{module}.weight") for module in modules])
        biases = [self._read(f"{module}.bias") for module in modules if role in self._decoder.biased]
        return Dense(weights if self._inputs_first else weights.T, np.concatenate(biases) if biases else None)

    def head(self) -> Dense:
        return Dense(self._read(self._head).T)

    def _modules(self, role: str, layer: int = 0) -> list[str]:
        return [name.format(layer) for name in self._names[role]]

    def _read(self, name: str) -> Floats:
        path, key = self._homes[name]
        with self._opened(path) as file:
            return self._finite(key, file.get_tensor(key))

    def _finite(self, key: str, values: Any) -> Floats:
        values = values.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise ModelError(f"{self._place}: the tensor {key} holds NaN or infinity")
        return values

    @contextmanager
    def _opened(self, path: Path) -> Iterator[Any]:
        safetensors = library("safetensors")
        try:
            with safetensors.safe_open(path, "np") as file:
                yield file
        except safetensors.SafetensorError as error:
            cure = "it may be cut short, or be a Git LFS pointer; get it again"
            raise ModelError(f"{self._place}/{path.name}: cannot read it as safetensors ({error}); {cure}") from None

    def _shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        decoder = self._decoder
        yield from ((name, (decoder.vocabulary, decoder.width)) for name in (self._embedding, self._head))
        if not decoder.rotary:
            yield f"{self._modules('positions')[0]}.weight", (decoder.trained.tokens, decoder.width)
        norms = dict.fromkeys(("attention_norm", "mlp_norm", "final_norm"), decoder.width)
        norms |= dict.fromkeys(("query_norm", "key_norm") if decoder.head_norms else (), decoder.head_size)
        outputs: dict[DenseRole, tuple[int, ...]] = {
            "qkv": decoder.qkv_widths if len(self._names["qkv"]) > 1 else (sum(decoder.qkv_widths),),
            "out": (decoder.width,),
            "up": (decoder.mlp_width,) * len(self._names["up"]),
            "down": (decoder.width,),
        }
        for layer in range(decoder.layers):
            for norm, width in norms.items():
                for part in ("weight", "bias") if decoder.centred else ("weight",):
                    yield f"{self._modules(norm, layer)[0]}.{part}", (width,)
            for role, widths in outputs.items():
                inputs = sum(decoder.input_parts(role))
                for module, width in zip(self._modules(role, layer), widths, strict=True):
                    yield f"{module}.weight", (inputs, width) if self._inputs_first else (width, inputs)
                    if role in decoder.biased:
                        yield f"{module}.bias", (width,)

    def _check(self, found: dict[str, tuple[str, tuple[int, ...]]]) -> None:
        shapes, cure = dict(self._shapes()), "check that the config and the weights are of one model"
        for name, wanted in shapes.items():
            if name not in found:
                raise ModelError(f"{self._place}: the weights have no tensor {name}; {cure}")
            dtype, shape = found[name]
            if dtype not in FLOAT_TYPES:
                raise ModelError(f"{self._place}: the tensor {name} is {dtype}; give the unquantised model")
            if shape != wanted:
                raise ModelError(f"{self._place}: the tensor {name} is {shape}, and the config says {wanted}; {cure}")
        if extra := [name for name in found if name not in shapes and not BUFFERS.search(name)]:
            raise ModelError(f"{self._place}: the config has no use for the tensor {extra[0]}; {cure}")


def _files_of(folder: Folder) -> list[Path]:
    if single := folder.find(SINGLE):
        return [single]
    if (index := folder.json(INDEX)) is None:
        raise ModelError(
            f"{folder.place}: it has neither {SINGLE} nor {INDEX}, so it can only be estimated; "
            "save weights of another format with `save_pretrained`"
        )
    homes = index.get("weight_map")
    if not isinstance(homes, dict) or not all(
        isinstance(name, str) and Path(name).name == name for name in homes.values()
    ):
        raise ModelError(f"{folder.place}/{INDEX}: its weight_map should name a file of this folder for each tensor")
    files = []
    for name in sorted(set(homes.values())):
        if (path := folder.find(name)) is None:
            raise ModelError(f"{folder.place}: the shard {name} is missing, though {INDEX} names it; get that file")
        files.append(path)
    return files
