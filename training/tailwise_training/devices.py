"""Chooses the device that a run trains on."""

import logging

import torch

from tailwise.errors import InvalidArgument
from tailwise_training.settings import Settings

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def choose_device(settings: Settings) -> torch.device:
    if settings.device == "cpu":
        if settings.cuda_graph:
            raise InvalidArgument(
                "--cuda-graph needs --device cuda. On the CPU, use --no-cuda-graph."
            )
        return CPU
    if sees_gpu := torch.cuda.is_available():
        if (failure := _kernel_failure()) is None:
            return CUDA
        cause = f'a test kernel failed with "{failure}"'
        fix = "check that the GPU is free and that this build of torch supports it"
    else:
        cause = "it sees no GPU" if torch.version.cuda else "it is built without CUDA"
        fix = "use a machine with an NVIDIA GPU and a CUDA build of torch"
    problem = f"torch {torch.__version__} cannot use CUDA, since {cause}"
    if settings.device == "cuda" or settings.cuda_graph:
        flag = "--cuda-graph" if settings.cuda_graph else "--device cuda"
        raise InvalidArgument(f"{flag}: {problem}. Leave it out, or {fix}.")
    if sees_gpu:
        logging.getLogger(__name__).warning("Training on the CPU: %s. For CUDA, %s.", problem, fix)
    return CPU


def _kernel_failure() -> str | None:
    """Torch calls a GPU available even if it was built with no kernels for it."""
    try:
        # A kernel of torch's own, and one of cuBLAS's. Reading the result waits for their errors.
        ones = torch.ones(2, 2, device=CUDA)
        (ones @ ones).cpu()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        # The other lines are advice on debugging kernels.
        return str(error).partition("\n")[0]
    return None
