import torch

from .context import Context


class Updater:
    def __init__(self, config, model):
        self.config, self.model = config, model

    def create_optimizer(self):
        name = self.config.typed_value("optimizer").pop("class")
        self.optimizer = getattr(torch.optim, name)(self.model.parameters(), lr=0.0)

    def step(self, loss, index):
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.config.float("gradient_clip_norm", None))
        self.optimizer.step()
        self.optimizer.zero_grad()


class Engine:
    def __init__(self, config):
        assert config.typed_value("device") == "cpu"
        self.config, self._updater = config, None

    def get_epoch_model(self, config):
        assert config.value("task", "train") == "train", "no model is given"
        return None, None

    def init_forward(self, dataset):
        self.get_epoch_model(self.config)
        self._model = self.config.typed_value("get_model")(epoch=1, step=0)

    def init_train(self, train, dev):
        self.init_forward(train)
        self.eval_datasets, self._updater = {"dev": dev}, Updater(self.config, self._model)
        self._updater.create_optimizer()

    def init_train_epoch(self):
        self._updater.optimizer.param_groups[0]["lr"] = self.config.float("learning_rate", 1)

    def train_epoch(self):
        for data in self._train_dataloader:
            self._updater.step(self._run("train_step", data, Context(), train=True).total_loss(), 0)

    def eval_model(self):
        for data in self._eval_dataloaders["dev"]:
            self._run("train_step", data, Context(), train=False)

    def forward(self):
        self.config.typed_value("forward_init_hook")(context := Context())
        for data in self._forward_dataloader:
            self._run("forward_step", data, context, train=False)

    def save_model(self):
        torch.save({"model": self._model.state_dict()}, self.model_filename)

    def _run(self, name, data, context, train):
        self.config.typed_value(name)(model=self._model.train(train), data=data, run_ctx=context)
        return context
