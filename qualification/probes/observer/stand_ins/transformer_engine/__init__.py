"""Transformer Engine in plain torch: the layers, the attention and the optimizer that Megatron builds a dense model from."""
