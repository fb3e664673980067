"""Samples as people have them, checked against a model's inputs and read a few at a time."""

from gridbeat.samples.matching import match_inputs

__all__ = ["match_inputs"]
