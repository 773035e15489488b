"""Matching the tensors of a state dict with the layers of a module."""
