"""Low-rank pairs: measuring what each rank costs, choosing the ranks and fitting the factors."""
