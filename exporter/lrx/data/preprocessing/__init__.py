"""From raw pixels and table cells to a model's input: decoding, resizing, scaling and augmentation."""
