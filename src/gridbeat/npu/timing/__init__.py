"""The cycles of a program, worked out for each instruction."""

from gridbeat.npu.timing.schedule import Moment, Timing, schedule, trace

__all__ = ["Moment", "Timing", "schedule", "trace"]
