"""Turning an exporter's graph into one with named layers that read their weights directly."""
