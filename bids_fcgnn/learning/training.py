"""The one training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bids_fcgnn.learning.contract import Estimator, Progress

OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralEstimator(Estimator):
    """An estimator that is trained by gradient descent, with the settings that all such models have."""

    epochs: int = 10
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    batch_size: int = 32
    optimizer: str = "adamw"
    #: The share of the steps over which the learning rate rises from zero.
    warmup: float = 0.1
    #: The share of the epochs, at the end, whose weights are averaged.
    averaging: float = 0.5

    def check_settings(self, scales: int) -> None:
        super().check_settings(scales)
        self._require(self.epochs >= 1, "epochs", "at least 1")
        self._require(self.learning_rate > 0, "learning_rate", "above 0")
        self._require(self.weight_decay >= 0, "weight_decay", "at least 0")
        self._require(self.batch_size >= 2, "batch_size", "at least 2")
        self._require(self.optimizer in OPTIMIZERS, "optimizer", " or ".join(OPTIMIZERS))
        self._require(0 <= self.warmup <= 1, "warmup", "from 0 to 1")
        self._require(0 <= self.averaging <= 1, "averaging", "from 0 to 1")

    def _train(
        self,
        network: nn.Module,
        batch_loss: Callable[[Tensor], Tensor],
        people: Tensor,
        generator: torch.Generator,
        progress: Progress,
    ) -> None:
        """Minimise `batch_loss` over shuffled batches of the indices in `people`."""
        parameters = list(network.parameters())
        optimizer = OPTIMIZERS[self.optimizer](
            parameters, lr=self.learning_rate, weight_decay=self.weight_decay, fused=self._device.type != "meta"
        )
        # Batches of nearly equal size: a last batch of one or two people would take a wild step.
        batches = math.ceil(len(people) / self.batch_size)
        steps = self.epochs * batches
        averaged_epochs = max(1, round(self.averaging * self.epochs))
        averages = [torch.zeros_like(parameter) for parameter in parameters]
        network.train()
        step = 0
        for epoch in range(self.epochs):
            shuffled = people[torch.randperm(len(people), generator=generator)].to(self._device)
            for batch in shuffled.tensor_split(batches):
                step += 1
                optimizer.param_groups[0]["lr"] = self.learning_rate * min(1.0, step / max(1.0, self.warmup * steps))
                optimizer.zero_grad()
                torch.autograd.backward(batch_loss(batch))
                optimizer.step()
                progress(step / steps)
            if epoch >= self.epochs - averaged_epochs:
                for average, parameter in zip(averages, parameters, strict=True):
                    average.add_(parameter.detach(), alpha=1 / averaged_epochs)
        for average, parameter in zip(averages, parameters, strict=True):
            parameter.detach().copy_(average)
        network.eval()
