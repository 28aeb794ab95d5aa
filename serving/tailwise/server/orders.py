"""What the supervisor tells a worker. Each order is a frame of JSON, and gets one reply."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from tailwise.server.settings import Security, Settings


class Configure(BaseModel, frozen=True):
    kind: Literal["configure"] = "configure"
    settings: Settings
    # A worker's replacement has the same number, and goes on with its metrics.
    number: int


class Load(BaseModel, frozen=True):
    """Check and warm a bundle, and keep it under `key`. A frame follows for each of its files."""

    kind: Literal["load"] = "load"
    key: str
    name: str
    version: str
    files: tuple[str, ...]


class Routing(BaseModel, frozen=True):
    """The keys of the bundles behind one name that a request may give."""

    main: str
    canary: str | None = None
    share: float = 0
    shadow: str | None = None


class Serve(BaseModel, frozen=True):
    """Answer by these routes from now on, and let go of every other bundle."""

    kind: Literal["serve"] = "serve"
    routes: dict[str, Routing]


class Secure(BaseModel, frozen=True):
    """Use these tokens and certificates from now on."""

    kind: Literal["secure"] = "secure"
    security: Security


class Ping(BaseModel, frozen=True):
    kind: Literal["ping"] = "ping"


Order = Configure | Load | Serve | Secure | Ping
ORDER = TypeAdapter[Order](Annotated[Order, Field(discriminator="kind")])
