"""CSV, Excel and Parquet files as a grid of text cells, and the rules that find the header and the numbers in it."""
