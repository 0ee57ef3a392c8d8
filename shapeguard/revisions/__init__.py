"""Turns the name of a revision into an environment and folders to import from. No other part runs git."""
