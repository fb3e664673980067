"""The cycles of a program, worked out for each instruction."""

from gridbeat.npu.timing.schedule import Moment, Timing, Waiting, schedule, trace

__all__ = ["Moment", "Timing", "Waiting", "schedule", "trace"]
