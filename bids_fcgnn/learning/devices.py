"""Where the models run."""

import torch

from bids_fcgnn.errors import UsageError


def resolve_device(requested: str) -> tuple[str, str]:
    """Return the torch device for `--device`, and its name for the log."""
    if requested == "cpu" or (requested == "auto" and not torch.cuda.is_available()):
        return "cpu", "the CPU"
    if not torch.cuda.is_available():
        cause = (
            "no GPU is visible. In a container, pass --gpus all (Docker) or --nv (Singularity)"
            if torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
            else f"this torch ({torch.__version__}) was built without CUDA. Install a CUDA build"
        )
        raise UsageError(f"--device {requested} cannot be used: {cause}, or use --device cpu.")
    index = int(requested.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise UsageError(f"--device {requested} does not exist. The last GPU is cuda:{torch.cuda.device_count() - 1}.")
    return f"cuda:{index}", f"cuda:{index} ({torch.cuda.get_device_name(index)})"


def release_gpu_memory() -> None:
    """Hand back what torch has cached, so that a worker can have it."""
    torch.cuda.empty_cache()
