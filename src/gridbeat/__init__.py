"""A workbench for AI chips."""
