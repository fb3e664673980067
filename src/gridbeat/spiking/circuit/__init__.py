"""The spiking chip in Amaranth. `top.SpikingChip` is the whole of it."""
