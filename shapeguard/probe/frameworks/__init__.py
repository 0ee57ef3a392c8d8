"""Observes a model while it runs, with one folder for each framework. Nothing here knows of RETURNN.

Each folder's `__init__` has `import_framework()`, which the server calls once, before it forks. That must not start a
thread. The folder's other modules are the tools with which loaders observe a run.
"""
