"""The multi-scale GCN as an estimator: our default recipe, and the paper's as a preset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bids_fcgnn.estimators.edges import apply_edges, fit_edges, stack
from bids_fcgnn.graphs.sparsify import PackedGraphs, normalize_adjacency, positive_part, sparsify
from bids_fcgnn.learning.calibration import calibrated, fit_calibration
from bids_fcgnn.learning.cohort import Cohort, connectome_chunks, shared
from bids_fcgnn.learning.contract import Labels, Progress, State, part, prefixed
from bids_fcgnn.learning.folds import assign_folds, quantile_strata
from bids_fcgnn.learning.training import NeuralEstimator
from bids_fcgnn.models.dropout import WindowDropout
from bids_fcgnn.models.msgcn import FlatReadout, MultiScaleNetwork, ScaleEncoder, inter_scale_loss

PUBLISHED: dict[str, Any] = {
    "epochs": 70,
    "learning_rate": 0.005,
    "weight_decay": 5e-4,
    "batch_size": 16,
    "optimizer": "adam",
    "warmup": 0.0,
    "averaging": 0.0,
    "features": "pearson",
    "widths": (96, 12),
    "node_weights": False,
    "readout_width": 0,
    "contrast_weight": 1.0,
    "contrast_width": 0,
    "loss": "absolute",
    "dropout": 0.0,
    "seeds": 1,
    "calibrate": False,
}
FEWEST_CALIBRATION_PARTS = 5


@dataclass(frozen=True)
class _Graphs:
    """A cohort's node features and adjacency at every scale."""

    features: Sequence[Tensor]
    adjacency: Sequence[PackedGraphs]

    def batch(self, people: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [
            (features.index_select(0, people), graphs.dense(people))
            for features, graphs in zip(self.features, self.adjacency, strict=True)
        ]


@dataclass(kw_only=True, eq=False, repr=False)
class MultiScaleGCN(NeuralEstimator):
    """Graphs at several scales, multi-hop encoders, inter-scale contrast and adaptive fusion.

    docs/models.md explains each setting.
    """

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
    fusion_width: int = 8
    contrast_weight: float = 0.02
    contrast_width: int = 16
    contrast_margin: float = 1.0
    loss: str = "squared"
    dropout: float = 0.3
    seeds: int = 5
    calibrate: bool = True

    def check_settings(self, scales: int) -> None:
        super().check_settings(scales)
        hops = self._hops(scales)
        self._require(self.features in ("tangent", "pearson"), "features", "tangent or pearson")
        self._require(self.loss in ("squared", "absolute"), "loss", "squared or absolute")
        self._require(0 < self.shrinkage < 1, "shrinkage", "between 0 and 1")
        self._require(0 <= self.density <= 1, "density", "from 0 to 1")
        self._require(0 <= self.dropout < 1, "dropout", "at least 0 and below 1")
        self._require(len(self.widths) == 2 and min(self.widths) >= 1, "widths", "two numbers above 0")
        self._require(len(hops) == scales, "hops", f"one number, or one for each of the {scales} atlases")
        self._require(all(0 <= hop < min(self.widths) for hop in hops), "hops", f"from 0 to {min(self.widths) - 1}")
        for setting in ("seeds", "fusion_width"):
            self._require(getattr(self, setting) >= 1, setting, "at least 1")
        sizes = ("neighbours", "rank", "factor_above", "readout_width", "contrast_width")
        for setting in (*sizes, "contrast_weight", "contrast_margin"):
            self._require(getattr(self, setting) >= 0, setting, "at least 0")

    @property
    def shared_features(self) -> str | None:
        return "tangent" if self.features == "tangent" else None

    @property
    def relative_cost(self) -> float:
        return float(self.epochs * self.seeds)

    def _hops(self, scales: int) -> tuple[int, ...]:
        hops = tuple(np.atleast_1d(self.hops).tolist())
        return hops * scales if len(hops) == 1 else hops

    def _fit(self, cohort: Cohort, labels: Labels, progress: Progress) -> State:
        state, edges = fit_edges(cohort, self.shrinkage, self._device) if self.features == "tangent" else ({}, None)
        state, graphs, everyone = dict(state), self._graphs(cohort, edges), torch.arange(len(cohort))
        random = np.random.default_rng(self.random_state)
        parts = self._calibration_parts(cohort, labels, random)
        held_out_scores = np.zeros_like(labels.standardised)
        for member in range(self.seeds):
            held_out = torch.from_numpy(parts == member)
            seed, report = int(random.integers(1 << 62)), partial(_report, progress, member, self.seeds)
            network = self._fit_network(graphs, labels, everyone[~held_out], seed, report)
            if held_out.any():
                held_out_scores[parts == member] = self._run(network, graphs, everyone[held_out])
            weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
            state |= prefixed(f"network.{member}", weights)
        if (scored := parts < self.seeds).any():
            state |= prefixed("calibration", fit_calibration(held_out_scores[scored], labels[scored]))
        return state

    def _calibration_parts(self, cohort: Cohort, labels: Labels, random: np.random.Generator) -> NDArray[np.intp]:
        """Give each person the member of the ensemble that is not trained on them, or a number past the last.

        A network fits its own training people almost perfectly, so only held-out scores can calibrate it.
        """
        if not self.calibrate or len(np.unique(cohort.families)) < 2:
            return np.full(len(cohort), self.seeds)
        count = max(self.seeds, FEWEST_CALIBRATION_PARTS)
        strata = quantile_strata(labels.standardised[:, 0], count) if labels.classes is None else labels.classes
        return assign_folds(strata, np.zeros(len(cohort)), cohort.families, count, random)

    def _outputs(self, cohort: Cohort) -> NDArray[np.float64]:
        edges = apply_edges(cohort, self.state_, self._device) if self.features == "tangent" else None
        graphs = self._graphs(cohort, edges)
        scores = []
        for member in range(self.seeds):
            weights = part(f"network.{member}", self.state_)
            with torch.device("meta"):
                network = self._network(cohort.regions, len(weights["output.bias"]))
            tensors = {name: torch.tensor(array, device=self._device) for name, array in weights.items()}
            network.load_state_dict(tensors, assign=True)
            scores.append(self._run(network.eval(), graphs, torch.arange(len(cohort))))
        return calibrated(np.mean(scores, axis=0), part("calibration", self.state_))

    def _graphs(self, cohort: Cohort, edges: Sequence[Tensor] | None) -> _Graphs:
        scales, device = range(len(cohort.regions)), self._device

        def adjacency() -> list[PackedGraphs]:
            return [
                PackedGraphs(
                    normalize_adjacency(sparsify(chunk, self.density, self.neighbours))
                    for chunk in connectome_chunks(cohort, scale, device)
                )
                for scale in scales
            ]

        features = edges or [
            stack(map(positive_part, connectome_chunks(cohort, scale, device)), cohort, scale, device)
            for scale in scales
        ]
        return _Graphs(features, shared(cohort, ("graphs", self.density, self.neighbours, device), adjacency))

    def _network(self, regions: Sequence[int], outputs: int) -> MultiScaleNetwork:
        return MultiScaleNetwork(
            regions,
            self._hops(len(regions)),
            outputs,
            widths=self.widths,
            node_weights=self.node_weights,
            ranks=[self.rank if count > self.factor_above else 0 for count in regions],
            readout_width=self.readout_width,
            fusion_width=self.fusion_width,
            contrast_width=self.contrast_width,
        )

    def _fit_network(
        self, graphs: _Graphs, labels: Labels, people: Tensor, seed: int, progress: Progress
    ) -> MultiScaleNetwork:
        regions = [features.shape[-1] for features in graphs.features]
        # Weights start on the CPU, so that a seed means the same network on every device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = self._network(regions, labels.standardised.shape[1]).to(self._device)
        generator = torch.Generator().manual_seed(seed + 1)
        dropouts = [WindowDropout(count**2, self.dropout, generator, self._device) for count in regions if self.dropout]
        targets = torch.tensor(labels.standardised, dtype=torch.float32, device=self._device)
        criterion: Any = functional.mse_loss if self.loss == "squared" else functional.l1_loss
        if labels.classes is not None and self.loss == "absolute":
            targets, criterion = torch.tensor(labels.classes, device=self._device), functional.cross_entropy

        def batch_loss(batch: Tensor) -> Tensor:
            inputs = graphs.batch(batch)
            for dropout, (features, _) in zip(dropouts, inputs, strict=False):
                dropout(features)
            outputs, embeddings = network(inputs)
            error: Tensor = criterion(outputs, targets[batch])
            return error + self.contrast_weight * inter_scale_loss(embeddings, self.contrast_margin)

        self._train(network, batch_loss, people, generator, progress)
        if self.readout_width:
            self._centre_readouts(network, graphs, people)
        return network

    @torch.no_grad()
    def _centre_readouts(self, network: MultiScaleNetwork, graphs: _Graphs, people: Tensor) -> None:
        """Measure each readout's centre under the final weights; a running mean would lag behind them."""
        for batch in torch.split(people.to(self._device), self.batch_size):
            for encoder, graph in zip(network.encoders, graphs.batch(batch), strict=True):
                assert isinstance(encoder, ScaleEncoder) and isinstance(encoder.readout, FlatReadout)
                encoder.readout.centre += encoder.node_states(*graph).flatten(1).sum(dim=0) / len(people)

    @torch.no_grad()
    def _run(self, network: MultiScaleNetwork, graphs: _Graphs, people: Tensor) -> NDArray[np.float64]:
        outputs = [network(graphs.batch(batch))[0] for batch in torch.split(people.to(self._device), self.batch_size)]
        return torch.cat(outputs).double().cpu().numpy()


def _report(progress: Progress, member: int, members: int, share: float) -> None:
    progress((member + share) / members)
