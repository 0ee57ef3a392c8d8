"""What the user asks for: options, the settings file, and the configs that the arguments name."""
