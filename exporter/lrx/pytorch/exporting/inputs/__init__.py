"""Choosing the inputs that a model is traced and verified with, and which of their axes are free."""
