"""The host's tools for RETURNN configs: the built-in corpus, the fuzzer, the reducer, and the verdicts of `check`."""
