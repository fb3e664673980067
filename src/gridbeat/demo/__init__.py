"""The models that `gridbeat demo` runs. Scripts in examples/ generate their data and train them.

Each samples file holds inputs `x` that training never saw, and their classes `y`.
"""

from pathlib import Path

_FOLDER = Path(__file__).parent

SHAPES_MODEL = _FOLDER / "shapes.onnx"
"""A float depthwise-separable classifier of eight shapes in 32 x 32 grey images, for the NPU."""
SHAPES_SAMPLES = _FOLDER / "shapes.npz"

MOTION_MODEL = _FOLDER / "motion.nir"
"""A spiking classifier, for the neuromorphic chip."""
MOTION_SAMPLES = _FOLDER / "motion.npz"
MOTION_DT = 1e-3
