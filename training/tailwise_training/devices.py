"""Chooses the device that a run trains on."""

import torch

from tailwise.errors import InvalidArgument
from tailwise_training.settings import Settings


def choose_device(settings: Settings) -> torch.device:
    if settings.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if settings.device == "cpu" and settings.cuda_graph:
        raise InvalidArgument("--cuda-graph needs --device cuda. On the CPU, use --no-cuda-graph.")
    if settings.device == "cuda" or settings.cuda_graph:
        cause = "it sees no GPU" if torch.version.cuda else "it is built without CUDA"
        flag = "--cuda-graph" if settings.cuda_graph else "--device cuda"
        raise InvalidArgument(
            f"{flag}: torch {torch.__version__} cannot use CUDA, since {cause}. "
            "Leave it out, or use a machine with an NVIDIA GPU and a CUDA build of torch."
        )
    return torch.device("cpu")
