"""Carries a model's files to a worker that shares no file system with the command."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gridbeat.samples.events import recording_files
from gridbeat.studies.evaluate import Figures, evaluate
from gridbeat.studies.plan import Point, Subject

Files = Mapping[str, bytes]
"""By their paths in the worker's scratch folder."""

_folders: dict[tuple[str, ...], tempfile.TemporaryDirectory[str]] = {}


def packed(subject: Subject) -> Files:
    folder = subject.path.parent
    files = {f"model/{name}": (folder / name).read_bytes() for name in (subject.path.name, *_external(subject.path))}
    if subject.samples:
        for file in recording_files(subject.samples) if subject.samples.is_dir() else [subject.samples]:
            files[f"samples/{file.relative_to(subject.samples.parent)}"] = file.read_bytes()
    return files


def _external(model: Path) -> set[str]:
    """An ONNX model's data files. The importer reports any that is missing or outside the model's folder."""
    if model.suffix.lower() != ".onnx":
        return set()
    import onnx
    from google.protobuf.message import DecodeError

    from gridbeat.npu.frontend.onnx.tensors import tensors_in

    try:
        parsed = onnx.load_model_from_string(model.read_bytes())
    except DecodeError:
        return set()
    nodes = [node for part in (parsed.graph, *parsed.functions) for node in part.node]
    tensors = [*parsed.graph.initializer, *(tensor for node in nodes for tensor in tensors_in(node))]
    named = {str(entry.value) for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    folder = model.parent.resolve()
    inside = (name for name in named if not Path(name).is_absolute() and ".." not in Path(name).parts)
    return {name for name in inside if (folder / name).is_file() and (folder / name).resolve().is_relative_to(folder)}


def evaluate_packed(point: Point, files: Files) -> Figures:
    subject, key = point.subject, (point.subject.digest, *files)
    if key not in _folders:
        scratch = tempfile.TemporaryDirectory(prefix="gridbeat-")
        for name, content in files.items():
            Path(scratch.name, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch.name, name).write_bytes(content)
        _folders.setdefault(key, scratch)  # another thread may have been first
    folder = Path(_folders[key].name)
    samples = folder / "samples" / subject.samples.name if subject.samples else None
    return evaluate(
        replace(point, subject=replace(subject, path=folder / "model" / subject.path.name, samples=samples))
    )
