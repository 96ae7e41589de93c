"""What both GCNs do with region graphs: node features, an ensemble of seeds, and its calibration."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from bids_fcgnn.estimators.edges import apply_edges, fit_edges, stack
from bids_fcgnn.graphs.sparsify import PackedGraphs, normalize_adjacency, positive_part, sparsify
from bids_fcgnn.learning.calibration import calibrated, fit_calibration
from bids_fcgnn.learning.cohort import Cohort, connectome_chunks, shared
from bids_fcgnn.learning.contract import Labels, Progress, State, part, prefixed
from bids_fcgnn.learning.folds import assign_folds, quantile_strata
from bids_fcgnn.learning.training import NeuralEstimator, stage, weights_of
from bids_fcgnn.models.dropout import WindowDropout
from bids_fcgnn.models.msgcn import FlatReadout, ScaleEncoder

FEWEST_CALIBRATION_PARTS = 5


@dataclass(frozen=True)
class Graphs:
    """A cohort's node features and adjacency at every scale."""

    features: Sequence[Tensor]
    adjacency: Sequence[PackedGraphs]

    def batch(self, people: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [
            (features.index_select(0, people), graphs.dense(people))
            for features, graphs in zip(self.features, self.adjacency, strict=True)
        ]


@dataclass(frozen=True)
class Ensemble:
    #: What was fitted of the node features.
    edges: State
    networks: Sequence[nn.Module]
    #: For each training person, the network that is not trained on them, or a number past the last.
    parts: NDArray[np.intp]


@dataclass(kw_only=True, eq=False, repr=False)
class RegionGCN(NeuralEstimator):
    """docs/models.md explains each setting."""

    features: str = "tangent"
    shrinkage: float = 0.5
    density: float = 0.05
    neighbours: int = 5
    hops: int | tuple[int, ...] = 2
    widths: tuple[int, ...] = (48, 12)
    node_weights: bool = True
    rank: int = 8
    factor_above: int = 256
    readout_width: int = 128
    loss: str = "squared"
    dropout: float = 0.3
    seeds: int = 5
    calibrate: bool = True

    @abstractmethod
    def _network(self, regions: Sequence[int], outputs: int) -> nn.Module:
        """It takes (features, Ã) per scale, gives outputs and embeddings, and has an encoder per scale."""

    def _penalty(self, embeddings: Tensor) -> Tensor | float:
        return 0.0

    def check_settings(self, scales: int) -> None:
        super().check_settings(scales)
        hops = self._hops(scales)
        self._require(self.features in ("tangent", "pearson"), "features", "tangent or pearson")
        self._require(self.loss in ("squared", "absolute"), "loss", "squared or absolute")
        self._require(0 < self.shrinkage < 1, "shrinkage", "between 0 and 1")
        self._require(0 <= self.density <= 1, "density", "from 0 to 1")
        self._require(0 <= self.dropout < 1, "dropout", "at least 0 and below 1")
        self._require(min(self.widths, default=0) >= 1, "widths", "numbers above 0")
        self._require(len(hops) == scales, "hops", f"one number, or one for each of the {scales} atlases")
        self._require(all(0 <= hop < min(self.widths) for hop in hops), "hops", f"from 0 to {min(self.widths) - 1}")
        self._require(self.seeds >= 1, "seeds", "at least 1")
        for setting in ("neighbours", "rank", "factor_above", "readout_width"):
            self._require(getattr(self, setting) >= 0, setting, "at least 0")

    def _hops(self, scales: int) -> tuple[int, ...]:
        hops = tuple(np.atleast_1d(self.hops).tolist())
        return hops * scales if len(hops) == 1 else hops

    def _rank(self, regions: int) -> int:
        return self.rank if regions > self.factor_above else 0

    def _fit_ensemble(self, cohort: Cohort, labels: Labels, progress: Progress) -> tuple[Ensemble, Graphs]:
        fitted, edges = fit_edges(cohort, self.shrinkage, self._device) if self.features == "tangent" else ({}, None)
        graphs, everyone = self._graphs(cohort, edges), torch.arange(len(cohort))
        random = np.random.default_rng(self.random_state)
        parts, networks = self._calibration_parts(cohort, labels, random), []
        for member in range(self.seeds):
            people, seed = everyone[torch.from_numpy(parts != member)], int(random.integers(1 << 62))
            report = stage(progress, member / self.seeds, (member + 1) / self.seeds)
            networks.append(self._fit_network(graphs, labels, people, seed, report))
        return Ensemble(fitted, networks, parts), graphs

    def _state_of(self, ensemble: Ensemble, graphs: Graphs, labels: Labels) -> State:
        """Finish a trained ensemble on its training people, and return all that prediction needs."""
        state, everyone = dict(ensemble.edges), torch.arange(len(ensemble.parts))
        held_out_scores = np.zeros_like(labels.standardised)
        for member, network in enumerate(ensemble.networks):
            held_out = torch.from_numpy(ensemble.parts == member)
            self._centre_readouts(network, graphs, everyone[~held_out])
            if held_out.any():
                held_out_scores[ensemble.parts == member] = self._run(network, graphs, everyone[held_out])
            state |= prefixed(f"network.{member}", weights_of(network))
        if (scored := ensemble.parts < self.seeds).any():
            state |= prefixed("calibration", fit_calibration(held_out_scores[scored], labels[scored]))
        return state

    def _calibration_parts(self, cohort: Cohort, labels: Labels, random: np.random.Generator) -> NDArray[np.intp]:
        """A network fits its own training people almost perfectly, so only held-out scores can calibrate it."""
        if not self.calibrate or len(np.unique(cohort.families)) < 2:
            return np.full(len(cohort), self.seeds)
        count = max(self.seeds, FEWEST_CALIBRATION_PARTS)
        strata = quantile_strata(labels.standardised[:, 0], count) if labels.classes is None else labels.classes
        return assign_folds(strata, np.zeros(len(cohort)), cohort.families, count, random)

    def _outputs(self, cohort: Cohort) -> NDArray[np.float64]:
        graphs, scores = self._applied_graphs(cohort, self.state_), []
        for member in range(self.seeds):
            weights = part(f"network.{member}", self.state_)
            network = self._loaded(partial(self._network, cohort.regions, len(weights["output.bias"])), weights)
            scores.append(self._run(network, graphs, torch.arange(len(cohort))))
        return calibrated(np.mean(scores, axis=0), part("calibration", self.state_))

    def _applied_graphs(self, cohort: Cohort, state: State) -> Graphs:
        return self._graphs(cohort, apply_edges(cohort, state, self._device) if self.features == "tangent" else None)

    def _adjacency(self, connectomes: Tensor) -> Tensor:
        return normalize_adjacency(sparsify(connectomes, self.density, self.neighbours))

    def _graphs(self, cohort: Cohort, edges: Sequence[Tensor] | None) -> Graphs:
        scales, device = range(len(cohort.regions)), self._device

        def adjacency() -> list[PackedGraphs]:
            return [PackedGraphs(map(self._adjacency, connectome_chunks(cohort, scale, device))) for scale in scales]

        features = edges or [
            stack(map(positive_part, connectome_chunks(cohort, scale, device)), cohort, scale, device)
            for scale in scales
        ]
        return Graphs(features, shared(cohort, ("graphs", self.density, self.neighbours, device), adjacency))

    def _error(self, labels: Labels) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the loss of a network's outputs for some of these people."""
        targets = torch.tensor(labels.standardised, dtype=torch.float32, device=self._device)
        criterion: Any = functional.mse_loss if self.loss == "squared" else functional.l1_loss
        if labels.classes is not None and self.loss == "absolute":
            targets, criterion = torch.tensor(labels.classes, device=self._device), functional.cross_entropy
        return lambda outputs, people: criterion(outputs, targets[people])

    def _fit_network(self, graphs: Graphs, labels: Labels, people: Tensor, seed: int, progress: Progress) -> nn.Module:
        regions, error = [features.shape[-1] for features in graphs.features], self._error(labels)
        network = self._seeded(partial(self._network, regions, labels.standardised.shape[1]), seed)
        generator = torch.Generator().manual_seed(seed + 1)
        dropouts = [WindowDropout(count**2, self.dropout, generator, self._device) for count in regions if self.dropout]

        def batch_loss(batch: Tensor) -> Iterator[Tensor]:
            inputs = graphs.batch(batch)
            for dropout, (features, _) in zip(dropouts, inputs, strict=False):
                dropout(features)
            outputs, embeddings = network(inputs)
            yield error(outputs, batch) + self._penalty(embeddings)

        self._train(network, batch_loss, people, generator, progress)
        return network

    @torch.no_grad()
    def _centre_readouts(self, network: nn.Module, graphs: Graphs, people: Tensor) -> None:
        """Measure each readout's centre under the final weights; a running mean would lag behind them."""
        encoders = [module for module in network.modules() if isinstance(module, ScaleEncoder)]
        for batch in torch.split(people.to(self._device), self.batch_size) if self.readout_width else ():
            for encoder, graph in zip(encoders, graphs.batch(batch), strict=True):
                assert isinstance(encoder.readout, FlatReadout)
                encoder.readout.centre += encoder.node_states(*graph).flatten(1).sum(dim=0) / len(people)

    @torch.no_grad()
    def _run(self, network: nn.Module, graphs: Graphs, people: Tensor) -> NDArray[np.float64]:
        outputs = [network(graphs.batch(batch))[0] for batch in torch.split(people.to(self._device), self.batch_size)]
        return torch.cat(outputs).double().cpu().numpy()
