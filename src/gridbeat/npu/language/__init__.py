"""What the host does around a language model: tokens in, sampling, and the report."""
