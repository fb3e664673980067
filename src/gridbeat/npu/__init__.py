"""The multi-processor systolic NPU."""
