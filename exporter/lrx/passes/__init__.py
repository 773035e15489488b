"""Graph in, graph out. Factors and draws arrive as arrays."""
