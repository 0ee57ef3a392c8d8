from types import SimpleNamespace


class Context:
    def __init__(self):
        self.losses = {}

    def mark_as_loss(self, loss, name, scale, inv_norm_factor):
        self.losses[name] = SimpleNamespace(loss=loss, scale=scale, inv_norm_factor=inv_norm_factor)

    def total_loss(self):
        return sum(item.loss * item.scale / item.inv_norm_factor for item in self.losses.values())
