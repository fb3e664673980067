"""How much of the buffer tensors may take. One that does not fit stays in DRAM."""

from gridbeat.npu.machine.geometry import Geometry

LEAST_WORKSPACE_SLOTS = 512


def tensor_room(geometry: Geometry) -> int:
    """The top of the buffer is kept for weights and streams."""
    return geometry.buffer_words - max(geometry.buffer_words // 4, LEAST_WORKSPACE_SLOTS * geometry.slot_words)


def band_room(constant_words: int, geometry: Geometry) -> int:
    """Bands need to leave only what their own weights take, and a little for the next."""
    least = LEAST_WORKSPACE_SLOTS * geometry.slot_words
    return geometry.buffer_words - max(constant_words * 9 // 8 + geometry.buffer_words // 32, least)
