"""One pass over a run's scan, for every atlas and the cortical mesh at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from bids_fcgnn.errors import DataError
from bids_fcgnn.inputs.atlas_files import Atlas
from bids_fcgnn.inputs.cifti import open_cifti
from bids_fcgnn.inputs.geometry import HEMISPHERES, REMEDY, Geometry, Scan
from bids_fcgnn.inputs.gifti import open_surfaces
from bids_fcgnn.inputs.meshes import cortex_sampler
from bids_fcgnn.inputs.nifti import open_volume, read_volume
from bids_fcgnn.inputs.placement import place, resample
from bids_fcgnn.inputs.spaces import FSAVERAGE5, mesh_of
from bids_fcgnn.records import Mesh, VertexSignals
from bids_fcgnn.timeseries.reduction import membership

# A vertex is dead when the live voxels around it hold less of its weight than this.
LEAST_VERTEX_WEIGHT = 0.1


@dataclass(frozen=True)
class Extraction:
    """Means of live points, as they are in the scan."""

    #: For each atlas: (frames, regions), NaN where a region has no live point.
    series: Mapping[str, NDArray[np.float64]]
    coverage: Mapping[str, NDArray[np.float64]]
    vertices: VertexSignals | None


def open_scan(files: Mapping[str, Path], space: str | None) -> Scan:
    if "volume" in files:
        return open_volume(files["volume"])
    scan, mesh = open_cifti(files["cifti"]) if "cifti" in files else open_surfaces(files), mesh_of(space)
    if not mesh or scan.geometry.mesh_size != mesh.size:
        raise DataError(
            f"{scan.path} has {scan.geometry.mesh_size} vertices a hemisphere, but its name says {mesh or space}."
            " Give the file its right name, or make it again."
        )
    return scan


def extract(
    scan: Scan, space: str | None, atlases: Mapping[str, Atlas], mask: Path | None = None, vertices: bool = False
) -> Extraction:
    """With `vertices`, also return each vertex of the scan's own mesh, or for a volume those of fsaverage5."""
    geometry, mesh = scan.geometry, mesh_of(space)
    placements = {name: place(atlas, geometry, mesh) for name, atlas in atlases.items()}
    parts = [membership(one.labels, len(one.sizes)) for one in placements.values()]
    operator = vstack([*parts, *([_vertex_operator(geometry, mesh)] if vertices else [])], format="csr")
    if mask:
        operator.data *= _read_mask(mask, geometry)[operator.indices]
        operator.eliminate_zeros()
    reduced = scan.reduce(operator)
    if not reduced.weights.any():
        raise DataError(
            f"{scan.path} has no signal in any region: it is all zeros, constant or NaN, or it is not in {space} as its"
            f" name says. {REMEDY}"
        )
    series, coverage, start = {}, {}, 0
    for name, placement in placements.items():
        outputs = slice(start, start := start + len(placement.sizes))
        series[name], coverage[name] = reduced.means(outputs), reduced.weights[outputs] / placement.sizes.clip(min=1e-9)
    if not vertices:
        return Extraction(series, coverage, None)
    signals = reduced.changes[:, start:]
    signals += np.where(reduced.weights[start:] >= LEAST_VERTEX_WEIGHT, reduced.baseline[start:], np.nan).astype(
        np.float32
    )
    return Extraction(series, coverage, VertexSignals(mesh or FSAVERAGE5, signals, approximate=mesh is None))


def _vertex_operator(geometry: Geometry, mesh: Mesh | None) -> csr_array:
    if mesh is None:
        assert geometry.grid
        return cortex_sampler(geometry.grid)
    vertices = np.full(geometry.points, -1)
    for side, piece in geometry.cortex.items():
        vertices[piece.points] = piece.indices + HEMISPHERES.index(side) * mesh.size
    return membership(vertices, 2 * mesh.size)


def _read_mask(path: Path, geometry: Geometry) -> NDArray[np.bool_]:
    assert geometry.grid
    values, grid = read_volume(path, REMEDY)
    inside = resample((values > 0).astype(np.uint8), grid, geometry.grid, 0).ravel(order="F") > 0
    if not inside.any():
        raise DataError(f"The brain mask {path} holds none of the scan's voxels. {REMEDY}")
    return inside
