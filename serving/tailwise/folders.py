"""Where bundles lie on disk, and what their folders call them."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from tailwise.bundle import GRAPH, MANIFEST
from tailwise.errors import NotFound

# The version of a bundle whose folder is not named by a number.
UNVERSIONED = "0"


def bundle_folders(
    source: str | os.PathLike[str], pass_over: Callable[[Path], None] = lambda _: None
) -> list[Path]:
    """By name, and the latest version of each first. `pass_over` is told of misplaced ones."""
    try:
        found = list(_search(Path(source).expanduser(), 2, pass_over))
    except OSError as error:
        raise NotFound(
            f"{error.filename}: {error.strerror}. Give a model's folder, "
            "or a registry URI such as models:/NAME@champion."
        ) from None
    if not found:
        raise NotFound(
            f"no model in {source}: want NAME/VERSION/{MANIFEST}, as `tailwise train --out` writes."
        )
    return sorted(found, key=lambda folder: (identity(folder)[0], -int(identity(folder)[1])))


def version_folders(model: Path) -> list[Path]:
    return [folder for folder in _subfolders(model) if folder.name.isdecimal()]


def identity(folder: Path) -> tuple[str, str]:
    """The name and the version."""
    # Not resolve(): a link's own name is the one that the user chose.
    full = Path(os.path.normpath(folder.absolute()))
    return (full.parent.name, full.name) if full.name.isdecimal() else (full.name, UNVERSIONED)


def _search(folder: Path, depth: int, pass_over: Callable[[Path], None]) -> Iterator[Path]:
    if _is_bundle(folder) or not depth:
        if _is_bundle(folder):
            yield folder
        # Nothing in there is served, so it need not be readable.
        with suppress(OSError):
            for child in filter(_is_bundle, _subfolders(folder)):
                pass_over(child)
        return
    children = _subfolders(folder)
    # Beside versions, a folder such as `3.tmp` is a copy on its way, and no model of its own.
    versions = list(filter(_is_bundle, version_folders(folder)))
    for child in versions or children:
        yield from _search(child, depth - 1, pass_over)
    with suppress(OSError):
        for child in set(children).difference(versions) if versions else ():
            for bundle in _search(child, depth - 1, pass_over):
                pass_over(bundle)


def _is_bundle(folder: Path) -> bool:
    """Either file marks one, so that half of one is an error and not passed over."""
    return (folder / MANIFEST).exists() or (folder / GRAPH).exists()


def _subfolders(folder: Path) -> list[Path]:
    # A fresh volume holds `lost+found`, which only root may read.
    shown = (path for path in folder.iterdir() if not path.name.startswith((".", "lost+found")))
    return [path for path in shown if path.is_dir()]
