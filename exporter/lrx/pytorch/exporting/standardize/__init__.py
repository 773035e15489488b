"""Finding the scaling that a model of tabular data was trained with."""
