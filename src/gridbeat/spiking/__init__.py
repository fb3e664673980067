"""The neuromorphic chip: spiking cores joined by a global router."""
