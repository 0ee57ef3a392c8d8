"""Compares cases, with the further builds and the reading of code that it takes to find the causes of changes."""
