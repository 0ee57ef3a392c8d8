"""What is particular to RETURNN: the built-in corpus, the fuzzer, the reducer, the laws and writing configs."""
