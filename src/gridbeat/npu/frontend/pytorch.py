"""A `torch.nn.Module` comes in through PyTorch's own ONNX exporter."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from gridbeat.errors import InputError, ModelError, ToolError


def is_module(model: object) -> bool:
    """Without importing PyTorch, which is optional."""
    return any(
        (each.__module__, each.__name__) == ("torch.nn.modules.module", "Module") for each in type(model).__mro__
    )


def sample_shapes(shape: Any, calibration: Any) -> dict[str, tuple[int, ...]]:
    """One sample's, by the name of `forward`'s argument, or "" for the only one."""
    if shape is not None:
        return {key: tuple(sizes) for key, sizes in (shape if isinstance(shape, Mapping) else {"": shape}).items()}
    arrays = dict(calibration) if isinstance(calibration, Mapping) else {"x": calibration}
    if arrays.keys() - {"y"} == {"x"} and (len(arrays) == 1 or len(getattr(arrays["y"], "shape", ())) == 1):
        arrays = {"": arrays["x"]}  # as in a file of samples, where `y` is the labels
    if not all(hasattr(array, "shape") for array in arrays.values()):
        raise InputError("a PyTorch module has no input shape; give shape=(3, 224, 224), or an array as calibration")
    return {key: tuple(array.shape[1:]) for key, array in arrays.items()}


def exported(module: Any, shapes: Mapping[str, Sequence[int]]) -> bytes:
    """An ONNX file of the module in evaluation mode, for one sample."""
    import torch

    name = type(module).__name__
    if not find_spec("onnxscript"):
        raise ToolError("PyTorch's exporter needs onnxscript; install it with `pip install 'gridbeat[torch]'`")
    device = next((parameter.device for parameter in module.parameters()), None)
    try:
        inputs = {key: torch.zeros(1, *sizes, device=device) for key, sizes in shapes.items()}
        positional = (inputs.pop(""),) if "" in inputs else ()
        with _evaluating(module), _quietly():
            with torch.no_grad():
                module(*positional, **inputs)  # its own message for a wrong shape is plainer than the exporter's
            program = torch.onnx.export(module, positional, kwargs=inputs, dynamo=True, verbose=False)
        assert program
        return bytes(program.model_proto.SerializeToString())
    except Exception as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        given = ", ".join(str(tuple(sizes)) for sizes in shapes.values())
        raise ModelError(
            f"{name}: PyTorch cannot export it for float32 samples of shape {given} ({reason}); "
            "give one sample's shape, with no batch axis, or export it to ONNX yourself"
        ) from error


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own internals, and on packages that the module does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
