"""Lowering a model to int8 or float16: choosing each layer's precision, and fitting its rounded weights."""
