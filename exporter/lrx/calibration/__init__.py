"""Unlabelled inputs, and what they show of a model: its activations, and how errors reach its output."""
