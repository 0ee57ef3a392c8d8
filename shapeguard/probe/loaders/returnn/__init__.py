"""What the loaders of RETURNN configs share."""
