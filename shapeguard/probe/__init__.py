"""Runs inside the framework's interpreter, Python 3.8 or newer, and speaks JSON with the host.

It imports nothing of the host, and nothing beyond the standard library but what the framework brings.
"""
