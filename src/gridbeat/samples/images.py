"""An image file, or a folder of them, as a stream of pixels in the model's layout."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gridbeat.errors import InputError
from gridbeat.samples.matching import Signature
from gridbeat.samples.stream import Array, Stream

FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP", ".webp": "WEBP"}
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def open_images(path: Path, signature: Signature) -> tuple[Stream, int | None, str]:
    """The uint8 pixels, which axis of a sample is the channels, and a note of what was done to them."""
    files, skipped = _list_images(path)
    shape = list(signature.shape)
    axis = next((axis for axis in (2, 0) if len(shape) == 3 and shape[axis] in MODES), None)
    if axis is None and len(shape) != 2:
        raise InputError(f"input {signature.name!r} has shape {signature.shape}, which is no image; give an .npy file")
    mode = MODES[1 if axis is None else shape.pop(axis)]
    first = _decode(files[0], mode)
    height, width = (own if size == -1 else size for size, own in zip(shape, first.size[::-1], strict=True))

    def pixels(file: Path) -> Array:
        values = np.asarray(_decode(file, mode).resize((width, height), Image.Resampling.BILINEAR))
        return values if axis is None else np.moveaxis(np.atleast_3d(values), 2, axis)

    def read(start: int, stop: int) -> Array:
        return np.stack([pixels(file) for file in files[start:stop]])

    note = f"Images are taken in name order, as {'grey' if mode == 'L' else mode}, resized to {height}x{width}."
    if skipped:
        note += f" Left out, as no image files: {skipped[0].name}{' and others' * (len(skipped) > 1)}."
    return Stream((len(files), *pixels(files[0]).shape), np.dtype(np.uint8), read), axis, note


def _list_images(path: Path) -> tuple[list[Path], list[Path]]:
    if not path.is_dir():
        return [path], []
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.suffix.lower() in FORMATS]
    if not files:
        raise InputError(f"holds no {', '.join(FORMATS)} file; name the folder that the images are directly in")
    return files, [entry for entry in entries if entry.suffix.lower() not in FORMATS]


def _decode(file: Path, mode: str) -> Image.Image:
    try:
        with Image.open(file, formats=sorted(set(FORMATS.values()))) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit values at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"image {file.name} cannot be decoded ({error}); save it again or remove it") from None
