"""The arithmetic of scoring predictions. It knows nothing of models, data files or tasks."""
