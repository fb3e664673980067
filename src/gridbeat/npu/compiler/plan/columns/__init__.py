"""Layers in which each column works on its own channel: depthwise chains, pooling, elementwise layers and moves."""
