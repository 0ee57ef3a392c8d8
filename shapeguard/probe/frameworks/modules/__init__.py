"""Runs a step of a model that is made of modules, and records each call of one as a layer.

It serves each framework that runs eagerly. All that is particular to one lies behind an `Adapter`.
"""
