"""Does what the commands do. Each has a module whose `run(session, arguments)` returns a result and prints nothing."""
