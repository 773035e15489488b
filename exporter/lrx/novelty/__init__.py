"""How far an input lies from the training data: which tensors are looked at, and what is recorded of them."""
