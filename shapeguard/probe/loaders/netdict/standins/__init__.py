"""Stand-ins for what RETURNN's TensorFlow layers expect: checkpoints, a GPU and compiled ops."""
