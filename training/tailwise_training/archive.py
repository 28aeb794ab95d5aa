"""Nested state in one file, with no pickle: a zip of JSON and .npy arrays."""

import json
import os
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch

# JSON's types, Blobs, and arrays or tensors. Both of those come back as tensors on the CPU.
State = dict[str, Any]

_ROOT = "state.json"
_ARRAY, _BLOBS = "$array", "$blobs"


class Blobs(list[bytes]):
    """Written one by one, so that they need no second copy in memory."""


def write(path: Path, state: State) -> None:
    """The file is replaced whole or not at all, even if the power fails."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            with ZipFile(file, "w") as archive:
                archive.writestr(_ROOT, json.dumps(_stored(state, archive)))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, *keys: str) -> State:
    """Only these keys, if any are given. The zip's checksums are verified on the way."""
    with ZipFile(path) as archive:
        state = json.loads(archive.read(_ROOT))
        return {key: _loaded(state[key], archive) for key in keys or state}


def _stored(value: Any, archive: ZipFile) -> Any:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, Blobs):
        with archive.open(name := f"{len(archive.filelist)}.bin", "w", force_zip64=True) as member:
            member.writelines(value)
        return {_BLOBS: name, "sizes": _stored(np.fromiter(map(len, value), np.int64), archive)}
    if isinstance(value, np.ndarray):
        with archive.open(name := f"{len(archive.filelist)}.npy", "w", force_zip64=True) as member:
            np.save(member, value, allow_pickle=False)
        return {_ARRAY: name}
    if isinstance(value, dict):
        return {key: _stored(part, archive) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_stored(part, archive) for part in value]
    return value


def _loaded(value: Any, archive: ZipFile) -> Any:
    if isinstance(value, list):
        return [_loaded(part, archive) for part in value]
    if not isinstance(value, dict):
        return value
    if _ARRAY in value:
        with archive.open(value[_ARRAY]) as member:
            return torch.from_numpy(np.lib.format.read_array(member, allow_pickle=False))
    if _BLOBS in value:
        sizes = _loaded(value["sizes"], archive).tolist()
        with archive.open(value[_BLOBS]) as member:
            return Blobs(map(member.read, sizes))
    return {key: _loaded(part, archive) for key, part in value.items()}
