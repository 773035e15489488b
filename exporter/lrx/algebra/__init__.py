"""The linear algebra of compression, on the CPU with NumPy or on a GPU with torch."""
