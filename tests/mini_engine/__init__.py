"""A small engine with the interface of MiniReturnn, which no package index has. It replaces `returnn.torch`."""
