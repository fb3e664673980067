"""Questions that take more than one estimate: advice, sweeps, searches and comparisons."""
