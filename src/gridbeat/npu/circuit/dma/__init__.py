"""The DMA engine, between the AXI4 master and the buffer or the program memory."""

from gridbeat.npu.circuit.dma.engine import Dma

__all__ = ["Dma"]
