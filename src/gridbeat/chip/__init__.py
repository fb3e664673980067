"""The chip description, its presets and its file."""

from gridbeat.chip.description import Chip
from gridbeat.chip.loading import load_chip

__all__ = ["Chip", "load_chip"]
