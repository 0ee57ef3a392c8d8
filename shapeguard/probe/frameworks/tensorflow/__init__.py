"""Runs a built TensorFlow network on seeded inputs and parameters, and reads its tensors."""
