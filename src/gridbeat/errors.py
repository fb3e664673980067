"""Errors that a user can cause and cure. Each message names the file, the place in it and the cure."""


class GridbeatError(Exception):
    """Bad input or a missing tool."""


class ChipError(GridbeatError):
    """A chip description with an unknown key or an impossible value."""


class ModelError(GridbeatError):
    """A model file that cannot be read, or that holds something gridbeat cannot run."""


class InputError(GridbeatError):
    """Samples or options that do not suit the model."""


class FitError(GridbeatError):
    """A model that is past one of the chip's limits."""


class ToolError(GridbeatError):
    """An outside program that is missing or failed."""
