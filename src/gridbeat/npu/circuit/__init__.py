"""The NPU as a circuit. `top.Npu` is the whole of it; `registers` and `manual` need no Amaranth."""
