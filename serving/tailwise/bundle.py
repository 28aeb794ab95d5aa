"""A trained model on disk: ONNX graphs and their manifest. Data only; see docs/bundles.md."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from pydantic import BaseModel, Field, JsonValue, PositiveInt, ValidationError

from tailwise.errors import BadBundle
from tailwise.recipes import Recipe
from tailwise.results import Evaluation
from tailwise.spaces import ActionSpace, Space

FORMAT_VERSION = 4
# Each format is the next one without some optional parts.
READABLE_FORMATS = (1, 2, 3, 4)
MANIFEST = "manifest.json"
GRAPH = "model.onnx"
PLAN = "plan.onnx"
MASKS = "masks.onnx"


class Example(BaseModel, frozen=True):
    """An observation, with the mean and deviation that the graph gives each action there."""

    observation: tuple[float, ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]


class PlanExample(Example, frozen=True):
    """The same for the plan's graph, at a target, with the cost that it gives each action."""

    utility: int
    target: float
    costs: tuple[float, ...]


class PlanManifest(BaseModel, frozen=True):
    atoms: PositiveInt
    objectives: tuple[str, ...]
    examples: tuple[PlanExample, ...] = Field(min_length=1)
    # By how much its promises were too high in real episodes, where it showed no gain in them.
    overpromise: float = Field(default=0, ge=0, allow_inf_nan=False)


class Bounds(BaseModel, frozen=True):
    """For each number of a flat observation. None is no bound."""

    low: tuple[float | None, ...]
    high: tuple[float | None, ...]


class Origin(BaseModel, frozen=True):
    agent: str
    environment: str
    command: str
    settings: dict[str, JsonValue]
    libraries: dict[str, str]
    recipe: Recipe = Recipe()


class _Versioned(BaseModel, frozen=True):
    format_version: int


class Manifest(_Versioned, frozen=True):
    observation_space: Space
    action_space: ActionSpace
    discount: float = Field(ge=0, le=1)
    atoms: PositiveInt
    objectives: tuple[str, ...]
    checksums: dict[str, str]
    origin: Origin
    examples: tuple[Example, ...] = Field(min_length=1)
    # With a horizon, the graphs take the step as one more input, after the observation.
    horizon: PositiveInt | None = None
    plan: PlanManifest | None = None
    evaluation: Evaluation | None = None
    masked: bool = False
    # As the environment declares them. The observation space holds the range that training saw.
    declared_bounds: Bounds | None = None
    # In hexadecimal, which values of the discrete features training saw, unless it saw them all.
    visited: str | None = Field(default=None, pattern="^(?:[0-9a-f]{2})*$")
    # In words, the first layers that read the observation.
    torso: str = ""

    @property
    def episode_objectives(self) -> tuple[str, ...]:
        return self.plan.objectives if self.plan else ()


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graph: bytes
    plan: bytes | None = None
    masks: bytes | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.parse(lambda name: (folder / name).read_bytes())
        except OSError as error:
            name = Path(error.filename or folder).name
            raise BadBundle(f"cannot read {name}: {error.strerror}") from None

    @classmethod
    def parse(cls, read: Callable[[str], bytes]) -> Self:
        """`read` is asked only for this module's file names, never for one from a manifest."""
        try:
            text = read(MANIFEST)
            # The version comes first: a later format may fail this one's rules.
            found = _Versioned.model_validate_json(text).format_version
            if found not in READABLE_FORMATS:
                raise BadBundle(
                    f"it has bundle format {found}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade Tailwise."
                )
            manifest = Manifest.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            fault = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise BadBundle(f"{MANIFEST} is damaged ({fault}). Copy the bundle again.") from None
        graph, plan = read(GRAPH), read(PLAN) if manifest.plan else None
        bundle = cls(manifest, graph, plan, read(MASKS) if manifest.masked else None)
        for name, content in bundle._graphs().items():
            if checksum(content) != manifest.checksums.get(name):
                raise BadBundle(f"{name} does not match its checksum. Copy the bundle again.")
        return bundle

    def files(self) -> dict[str, bytes]:
        text = self.manifest.model_dump_json(indent=1) + "\n"
        return self._graphs() | {MANIFEST: text.encode()}

    def _graphs(self) -> dict[str, bytes]:
        graphs = {GRAPH: self.graph, PLAN: self.plan, MASKS: self.masks}
        return {name: content for name, content in graphs.items() if content is not None}

    def write(self, folder: Path) -> None:
        """Create the folder whole or not at all. One that holds files is never replaced."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            # Not the scratch folder itself, which only its owner may read.
            draft = Path(scratch, "bundle")
            draft.mkdir()
            for name, content in self.files().items():
                (draft / name).write_bytes(content)
            draft.rename(folder)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which bundle a fault is in."""
    try:
        yield
    except BadBundle as error:
        raise BadBundle(f"cannot load {source}: {error}") from None


def checksum(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()
