"""Observes the module calls of a PyTorch model."""
