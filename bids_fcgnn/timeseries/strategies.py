"""The denoising presets."""

from dataclasses import dataclass, replace

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
TISSUES = ("white_matter", "csf")
GLOBAL = ("global_signal",)


@dataclass(frozen=True)
class Strategy:
    """What is regressed out, by fMRIPrep's names. Every strategy also has the cosines of a high-pass filter."""

    #: Columns that come with their derivative, and the squares of both.
    expanded: tuple[str, ...] = MOTION
    plain: tuple[str, ...] = ()
    #: The anatomical CompCor components that explain half the variance in white matter and CSF together.
    compcor: bool = False
    fd_thresh: float | None = None
    #: Fewer frames than this in a row are censored with those around them.
    shortest_stretch: int = 1


def _scrubbing(threshold: float, *extra: str) -> Strategy:
    return Strategy((*MOTION, *TISSUES, *extra), fd_thresh=threshold, shortest_stretch=5)


_SIMPLE = Strategy(plain=TISSUES)
DEFAULT_STRATEGY = "simple"
STRATEGIES = {
    "simple": _SIMPLE,
    "simple+gsr": replace(_SIMPLE, plain=(*TISSUES, *GLOBAL)),
    "scrubbing.2": _scrubbing(0.2),
    "scrubbing.2+gsr": _scrubbing(0.2, *GLOBAL),
    "scrubbing.5": _scrubbing(0.5),
    "scrubbing.5+gsr": _scrubbing(0.5, *GLOBAL),
    "acompcor50": Strategy(compcor=True),
    "motion": Strategy(),
}
