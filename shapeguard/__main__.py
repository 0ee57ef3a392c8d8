"""Runs the command line as `python -m shapeguard`."""

from shapeguard.cli import main

main()
