"""A language model's weights, quantised once and kept on disk. Activations get their scales as the chip runs."""

from gridbeat.npu.quantise.decoder.stored import QuantisedDecoder

__all__ = ["QuantisedDecoder"]
