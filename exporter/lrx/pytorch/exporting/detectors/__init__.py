"""Exporting torchvision's detectors, with their resizing and their selection of boxes inside the graph."""
