"""Finds models in folders and in the registry, and opens them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tailwise.bundle import GRAPH, MANIFEST, Bundle
from tailwise.errors import BadBundle, InvalidArgument, NotFound
from tailwise.names import URI_PREFIX, Reference
from tailwise.policy import LocalPolicy
from tailwise.runtime import Device

if TYPE_CHECKING:
    from tailwise.registry import Registry

# The version of a bundle whose folder is not named by a number.
UNVERSIONED = "0"


def load(source: str | os.PathLike[str], *, device: Device = "cpu") -> LocalPolicy:
    """Open one model in this process, from a folder or a `models:/` URI.

    A folder of versions gives the latest.
    """
    if str(source).startswith(URI_PREFIX):
        return _from_registry(str(source), device)
    folders = _bundle_folders(source)
    names = sorted({_identity(folder)[0] for folder in folders})
    if len(names) > 1:
        raise InvalidArgument(
            f"{source} holds several models ({', '.join(names)}). "
            f"Name one, such as {Path(source, names[0])}."
        )
    return _from_folder(folders[0], device)


def load_all(source: str, device: Device) -> list[LocalPolicy]:
    """Every version of every model in a source, the latest of each first."""
    if source.startswith(URI_PREFIX):
        return [_from_registry(source, device)]
    return [_from_folder(folder, device) for folder in _bundle_folders(source)]


def version_folders(model: Path) -> list[Path]:
    return [folder for folder in _subfolders(model) if folder.name.isdecimal()]


def open_registered(
    registry: "Registry", reference: Reference, device: Device = "cpu"
) -> LocalPolicy:
    version = registry.resolve(reference)
    with _naming(f"{URI_PREFIX}{reference.name}/{version}"):
        policy = LocalPolicy(
            registry.fetch(reference.name, version), reference.name, version, device
        )
    policy.aliases = (reference.alias,) if reference.alias else ()
    return policy


def _from_registry(uri: str, device: Device) -> LocalPolicy:
    # MLflow takes seconds to import, and folders do not need it.
    from tailwise.registry import Registry

    reference = Reference.parse(uri)
    return open_registered(Registry(), reference, device)


def _from_folder(folder: Path, device: Device) -> LocalPolicy:
    with _naming(folder):
        return LocalPolicy(Bundle.read(folder), *_identity(folder), device)


def _bundle_folders(source: str | os.PathLike[str]) -> list[Path]:
    try:
        found = list(_search(Path(source).expanduser(), depth=2))
    except OSError as error:
        raise NotFound(
            f"{error.filename}: {error.strerror}. Give a model's folder, "
            "or a registry URI such as models:/NAME@champion."
        ) from None
    if not found:
        raise NotFound(
            f"no model in {source}: want NAME/VERSION/{MANIFEST}, as `tailwise train --out` writes."
        )
    return sorted(found, key=lambda folder: (_identity(folder)[0], -int(_identity(folder)[1])))


def _search(folder: Path, depth: int) -> Iterator[Path]:
    # Either file marks a bundle, so that half of one is an error and not passed over.
    if (folder / MANIFEST).exists() or (folder / GRAPH).exists():
        yield folder
    elif depth:
        for child in _subfolders(folder):
            yield from _search(child, depth - 1)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")]


def _identity(folder: Path) -> tuple[str, str]:
    # Not resolve(): a link's own name is the one that the user chose.
    full = Path(os.path.normpath(folder.absolute()))
    return (full.parent.name, full.name) if full.name.isdecimal() else (full.name, UNVERSIONED)


@contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
    except BadBundle as error:
        raise BadBundle(f"cannot load {source}: {error}") from None
