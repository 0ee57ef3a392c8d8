"""Loads a model file for Keras on TensorFlow, or any other that needs TensorFlow.

The server imports no framework for it, since the file may choose the backend, and Keras may be the package under test.
"""

from .model_file import ModelFileLoader

Loader = ModelFileLoader
