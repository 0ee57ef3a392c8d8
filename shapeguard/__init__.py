"""Find silent changes in RETURNN's layers, and the commit that made them."""

from shapeguard.verify import OutShapeError, verify_out_shape

__all__ = ["OutShapeError", "verify_out_shape"]
