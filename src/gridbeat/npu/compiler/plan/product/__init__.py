"""Convolutions and matrix products on the arrays in dense mode."""
