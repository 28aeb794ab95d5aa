"""Opens one model in this process, from a folder or the registry."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tailwise.bundle import Bundle, naming
from tailwise.errors import InvalidArgument
from tailwise.folders import bundle_folders, identity
from tailwise.names import URI_PREFIX, Reference
from tailwise.policy import LocalPolicy
from tailwise.runtime import Device

if TYPE_CHECKING:
    from tailwise.registry import Registry


def load(source: str | os.PathLike[str], *, device: Device = "cpu") -> LocalPolicy:
    """Open one model in this process, from a folder or a `models:/` URI.

    A folder of versions gives the latest.
    """
    if str(source).startswith(URI_PREFIX):
        # MLflow takes seconds to import, and folders do not need it.
        from tailwise.registry import Registry

        reference = Reference.parse(str(source))
        return open_registered(Registry(), reference, device)
    folders = bundle_folders(source)
    names = sorted({identity(folder)[0] for folder in folders})
    if len(names) > 1:
        raise InvalidArgument(
            f"{source} holds several models ({', '.join(names)}). "
            f"Name one, such as {Path(source, names[0])}."
        )
    with naming(folders[0]):
        return LocalPolicy(Bundle.read(folders[0]), *identity(folders[0]), device)


def open_registered(
    registry: "Registry", reference: Reference, device: Device = "cpu"
) -> LocalPolicy:
    version = str(registry.resolve(reference).version)
    with naming(f"{URI_PREFIX}{reference.name}/{version}"):
        policy = LocalPolicy(
            registry.fetch(reference.name, version), reference.name, version, device
        )
    policy.registered = True
    policy.aliases = (reference.alias,) if reference.alias else ()
    return policy
