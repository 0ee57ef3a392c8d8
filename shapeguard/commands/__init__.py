"""Carries out the commands. Each has a module, whose `run(session, arguments)` returns a result and prints nothing."""
