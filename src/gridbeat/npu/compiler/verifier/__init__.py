"""Checks on the compiler's own work. A failure is a fault in the compiler, never in the model."""
