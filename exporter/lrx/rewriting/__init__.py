"""The stages of `lrx rewrite`, the search among their results, and the check of the one that is written."""
