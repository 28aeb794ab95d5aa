"""A trained model on disk: an ONNX graph and its manifest. Data only; see docs/bundles.md."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from pydantic import BaseModel, Field, JsonValue, PositiveInt, ValidationError

from tailwise.errors import BadBundle
from tailwise.spaces import Space

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
GRAPH = "model.onnx"


class Example(BaseModel, frozen=True):
    """An observation, with the mean and deviation that the graph gives each action there."""

    observation: tuple[float, ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]


class Origin(BaseModel, frozen=True):
    agent: str
    environment: str
    command: str
    settings: dict[str, JsonValue]
    libraries: dict[str, str]


class _Versioned(BaseModel, frozen=True):
    format_version: int


class Manifest(_Versioned, frozen=True):
    observation_space: Space
    action_space: Space
    discount: float = Field(ge=0, le=1)
    atoms: PositiveInt
    objectives: tuple[str, ...]
    checksums: dict[str, str]
    origin: Origin
    examples: tuple[Example, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graph: bytes

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            text, graph = (folder / MANIFEST).read_bytes(), (folder / GRAPH).read_bytes()
            # The version comes first: a later format may fail this one's rules.
            found = _Versioned.model_validate_json(text).format_version
            if found != FORMAT_VERSION:
                raise BadBundle(
                    f"it has bundle format {found}, and this release reads {FORMAT_VERSION}. "
                    "Upgrade Tailwise."
                )
            manifest = Manifest.model_validate_json(text)
        except OSError as error:
            raise BadBundle(f"cannot read {Path(error.filename).name}: {error.strerror}") from None
        except ValidationError as error:
            first = error.errors()[0]
            fault = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise BadBundle(f"{MANIFEST} is damaged ({fault}). Copy the bundle again.") from None
        if checksum(graph) != manifest.checksums.get(GRAPH):
            raise BadBundle(f"{GRAPH} does not match its checksum. Copy the bundle again.")
        return cls(manifest, graph)

    def write(self, folder: Path) -> None:
        """Create the folder whole or not at all. One that holds files is never replaced."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            # Not the scratch folder itself, which only its owner may read.
            draft = Path(scratch, "bundle")
            draft.mkdir()
            (draft / GRAPH).write_bytes(self.graph)
            (draft / MANIFEST).write_text(self.manifest.model_dump_json(indent=1) + "\n", "utf-8")
            draft.rename(folder)


def checksum(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()
