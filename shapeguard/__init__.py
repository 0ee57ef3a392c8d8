"""Find silent changes in RETURNN's layers, and the commit that made them."""
