"""Reads SCALE-Sim's topologies and configs."""
