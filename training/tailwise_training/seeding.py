"""The global random generators. Torch uses its own, and many environments draw from the others."""

import random

import numpy as np
import torch

from tailwise_training.archive import State


def seed_globals(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def global_state(device: torch.device) -> State:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if device.type == "cuda" else None,
    }


def restore_globals(state: State, device: torch.device) -> None:
    kind, words, spare = state["python"]
    random.setstate((kind, tuple(words), spare))
    state["numpy"]["state"]["key"] = state["numpy"]["state"]["key"].numpy()
    np.random.set_state(state["numpy"])  # noqa: NPY002
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"])
