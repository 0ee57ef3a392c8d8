"""One module for each value of `--format`, with a function `COMMAND(result, verbose) -> str` for each command."""
