"""One reader for each form of data: arrays, image folders, label lists, tables and Python objects."""
