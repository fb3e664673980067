"""Many chips and compiler options for several models, a row each."""

from gridbeat.studies.running import sweep

__all__ = ["sweep"]
