"""What one fit leaves: its weights, and its predictions for the people it did not see."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bids_fcgnn.outputs.arrays import DAMAGE, pack, read_arrays, read_note
from bids_fcgnn.outputs.files import remove, write_bytes
from bids_fcgnn.outputs.names import OutputTree
from bids_fcgnn.outputs.trained import FORMAT_VERSION, file_digest


@dataclass(frozen=True)
class StoredFit:
    """The files of one model in one fold, named by the key of all that they depend on."""

    tree: OutputTree
    analysis: str
    model: str
    key: str

    def write(self, state: Mapping[str, NDArray[Any]], found: Mapping[str, NDArray[Any]]) -> None:
        """`found` has the test people's `values`, and the model's by-products."""
        weights = pack(state, {"format_version": FORMAT_VERSION})
        write_bytes(self.tree.fold_weights(self.analysis, self.model, self.key), weights)
        note = {"format_version": FORMAT_VERSION, "sha256": hashlib.sha256(weights).hexdigest()}
        write_bytes(self.tree.fold_predictions(self.analysis, self.model, self.key), pack(found, note))

    def is_whole(self) -> bool:
        try:
            return self.weights_digest() == file_digest(self.tree.fold_weights(self.analysis, self.model, self.key))
        except DAMAGE:
            return False

    def weights_digest(self) -> str:
        return str(read_note(self.tree.fold_predictions(self.analysis, self.model, self.key))["sha256"])

    def values(self) -> NDArray[np.float64]:
        return read_arrays(self.tree.fold_predictions(self.analysis, self.model, self.key), "values")["values"]

    def found(self) -> dict[str, NDArray[Any]]:
        return read_arrays(self.tree.fold_predictions(self.analysis, self.model, self.key))


def remove_other_fits(tree: OutputTree, analysis: str, model: str, keys: list[str]) -> None:
    for name_of in (tree.fold_weights, tree.fold_predictions):
        pattern = name_of(analysis, model, "*")
        remove(set(pattern.parent.glob(pattern.name)) - {name_of(analysis, model, key) for key in keys})
