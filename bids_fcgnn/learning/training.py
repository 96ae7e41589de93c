"""The one training loop."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from bids_fcgnn.learning.contract import Estimator, Progress, State
from bids_fcgnn.learning.optimizers import OPTIMIZERS, Optimizer

T = TypeVar("T")
N = TypeVar("N", bound=nn.Module)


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

    def _seeded(self, build: Callable[[], N], seed: int) -> N:
        """Weights start on the CPU, so that a seed means the same network on every device."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return build().to(self._device)

    def _loaded(self, build: Callable[[], N], weights: State) -> N:
        with torch.device("meta"):
            network = build()
        tensors = {name: torch.tensor(array, device=self._device) for name, array in weights.items()}
        network.load_state_dict(tensors, assign=True)
        return network.eval()

    def _train(
        self,
        network: nn.Module,
        batch_loss: Callable[[Any], Iterable[Tensor]],
        people: Tensor,
        generator: torch.Generator,
        progress: Progress,
        load: Callable[[Tensor], Any] | None = None,
    ) -> None:
        """Minimise `batch_loss` over shuffled batches of the indices in `people`.

        It yields the terms of a batch's loss. Each is differentiated at once, so only one is ever held in memory.
        With `load`, it is given what that returns for a batch, which is read while the batch before is computed.
        """
        parameters = list(network.parameters())
        optimizer = Optimizer(self.optimizer, parameters, self.weight_decay)
        # Batches of nearly equal size: a last batch of one or two people would take a wild step.
        batches = math.ceil(len(people) / self.batch_size)
        steps = self.epochs * batches
        averaged_epochs = max(1, round(self.averaging * self.epochs))
        averages = [torch.zeros_like(parameter) for parameter in parameters]
        network.train()
        step = 0
        for epoch in range(self.epochs):
            shuffled = people[torch.randperm(len(people), generator=generator)]
            inputs = (
                ahead(load, shuffled.tensor_split(batches)) if load else shuffled.to(self._device).tensor_split(batches)
            )
            for batch in inputs:
                step += 1
                for term in batch_loss(batch):
                    torch.autograd.backward(term)
                optimizer.step(self.learning_rate * min(1.0, step / max(1.0, self.warmup * steps)))
                progress(step / steps)
            if epoch >= self.epochs - averaged_epochs:
                for average, parameter in zip(averages, parameters, strict=True):
                    average.add_(parameter.detach(), alpha=1 / averaged_epochs)
        for average, parameter in zip(averages, parameters, strict=True):
            parameter.detach().copy_(average)
        network.eval()


def ahead(load: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Load each item, in order, in a thread that is one item ahead."""
    with ThreadPoolExecutor(1) as loader:
        waiting = None
        for item in items:
            ready, waiting = waiting, loader.submit(load, item)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()


def weights_of(network: nn.Module) -> State:
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def stage(progress: Progress, start: float, end: float) -> Progress:
    """Report a part of the work that runs from one share of the whole to another."""
    return lambda share: progress(start + (end - start) * share)
