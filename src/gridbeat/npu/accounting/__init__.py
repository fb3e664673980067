"""Where a program's cycles go, and the events that its energy is estimated from."""

from gridbeat.npu.accounting.layers import account, repeated

__all__ = ["account", "repeated"]
