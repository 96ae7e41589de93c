"""Reading scans of HCP's size beside their peers, and starting one person of a large dataset. The scans are noise.

It needs Schaefer's atlases: run fcgnn-data fetch first. The scans are kept in WORK, and take 1.5 GB.
"""

import argparse
import gzip
import shutil
import subprocess
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from measuring import run_program, side_by_side
from nibabel import cifti2
from threadpoolctl import threadpool_limits

from bids_fcgnn.inputs.atlas_files import read_atlas
from bids_fcgnn.inputs.atlases import find_atlas
from bids_fcgnn.inputs.scans import extract, open_scan
from bids_fcgnn.inputs.templates import DEFAULT_ATLASES
from bids_fcgnn.simulation.scans import write_fmriprep_cohort

SPACE = "MNI152NLin6Asym"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def volume_in(folder, frames, template):
    """Noise in an ellipsoid of about a brain's size and zeros around it, compressed as nibabel does."""
    path = folder / f"sub-1/func/sub-1_task-rest_space-{SPACE}_desc-preproc_bold.nii.gz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        places = np.indices(template.shape).T
        brain = (((places - [45, 54, 40]) / [37, 47, 39]) ** 2).sum(axis=-1).T < 1
        brain |= np.asarray(template.dataobj) > 0
        header = nibabel.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), template.affine).header
        header.set_data_shape((*template.shape, frames))
        random, frame = np.random.default_rng(0), np.zeros(template.shape, np.float32)
        with gzip.open(partial := path.with_name("partial"), "wb", compresslevel=1) as file:
            header.write_to(file)
            for _ in range(frames):
                frame[brain] = random.normal(10000, 100, brain.sum())
                file.write(frame.tobytes("F"))
        partial.rename(path)
    return path


def inflate(path):
    buffer = bytearray(1 << 22)
    with igzip.open(path) as file:
        while file.readinto(buffer):
            pass


def volume(work):
    from nilearn.maskers import NiftiLabelsMasker

    images = [find_atlas(name, {}, SPACE).files[0] for name in DEFAULT_ATLASES]
    scans = {frames: volume_in(work / f"volume-{frames}", frames, nibabel.load(images[0])) for frames in (100, 300)}
    path, means = scans[300], {}

    def ours():
        atlases = {image: read_atlas([image], None) for image in images}
        means["ours"] = extract(open_scan({"volume": path}, SPACE), SPACE, atlases).series.values()

    def nilearn():
        means["nilearn"] = [NiftiLabelsMasker(image, standardize=None).fit_transform(path) for image in images]

    seconds = side_by_side({"ours": ours, "inflate": lambda: inflate(path), "nilearn": nilearn}, 3)
    difference = max(np.abs(own / other - 1).max() for own, other in zip(*means.values(), strict=True))
    print(
        f"91×109×91×300 .nii.gz, three atlases (reading them too): {seconds['ours']:.2f} s."
        f" {seconds['nilearn'] / seconds['ours']:.1f}× faster than three nilearn maskers,"
        f" {seconds['ours'] / seconds['inflate']:.2f}× the time of inflating it. Means differ by {difference:.0e}."
    )
    for frames, scan in scans.items():
        for flags in (["--no-parcellation"], []):
            shutil.rmtree(work / "out", ignore_errors=True)
            took, megabytes = run_program("fcgnn", scan.parents[2], work / "out", "participant", "-q", *flags, **QUIET)
            print(f"The whole command at {frames} frames", *flags, f": {took:.1f} s, {megabytes:.0f} MB")


def cifti(work):
    path = work / "run.dtseries.nii"
    if not path.exists():
        random, axis = np.random.default_rng(0), cifti2.BrainModelAxis
        left, right = (
            axis.from_surface(np.sort(random.permutation(32492)[:count]), 32492, name)
            for name, count in (("CortexLeft", 29696), ("CortexRight", 29716))
        )
        deep = axis.from_mask((np.arange(91 * 109 * 91) < 31870).reshape(91, 109, 91), "BrainStem", np.eye(4))
        values = 10000 + 100 * random.standard_normal((1200, 91282), np.float32)
        cifti2.Cifti2Image(values, (cifti2.SeriesAxis(0, 0.72, 1200), left + right + deep)).to_filename(path)
    atlases = {name: find_atlas(name, {}, "fsLR").load() for name in DEFAULT_ATLASES}
    calls = {
        "ours": lambda: extract(open_scan({"cifti": path}, "fsLR"), "fsLR", atlases),
        "read": lambda: np.fromfile(path, np.uint8),
    }
    seconds = side_by_side(calls, 7)
    print(
        f"91,282 × 1200 CIFTI, three atlases: {seconds['ours']:.2f} s,"
        f" {seconds['ours'] / seconds['read']:.1f}× the time of reading its bytes."
    )


def start(work):
    for people in (1, 2000):
        root = work / f"people-{people}"
        if not root.exists():
            write_fmriprep_cohort(root, "volume", 1)
            names = [f"sub-{number:04}" for number in range(1, people + 1)]
            for name in names[1:]:
                (root / name / "func").mkdir(parents=True)
                for path in root.glob("sub-0001/func/*"):
                    (root / name / "func" / path.name.replace(names[0], name)).hardlink_to(path)
            (root / "participants.tsv").write_text(
                "participant_id\tage\n" + "".join(f"{name}\t{name[-2:]}\n" for name in names)
            )

    def one_of(people):
        shutil.rmtree(work / "out", ignore_errors=True)
        flags = ("--participant-label", "0001", "--no-parcellation")
        run_program("fcgnn", work / f"people-{people}", work / "out", "participant", *flags, **QUIET)

    seconds = side_by_side({people: lambda people=people: one_of(people) for people in (1, 2000)}, 5)
    print(f"One participant: {seconds[1]:.2f} s alone, {seconds[2000]:.2f} s among 2,000.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (volume, cifti, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", metavar="WORK", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for name in options.parts:
            parts[name](options.work)
