"""Lets the observer of modules run a model on TensorFlow without a graph."""
