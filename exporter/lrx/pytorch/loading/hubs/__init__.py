"""The models of torchvision, timm and transformers, with their preprocessing."""
