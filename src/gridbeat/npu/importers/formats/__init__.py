"""Readers of model files. Each gives the declared inputs at once, and a `Network` once their sizes are settled."""
