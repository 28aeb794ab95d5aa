"""What every worker is started with."""

from typing import Literal

from pydantic import BaseModel, Field

# The variable that makes prometheus_client count into files, which processes can share.
METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class Limits(BaseModel, frozen=True):
    """For each worker."""

    request_bytes: int
    rows: int
    streams: int
    queue: int
    # For all calls together: their requests, their work and their replies.
    memory_bytes: int

    # These two are for each model.
    @property
    def queued_calls(self) -> int:
        return self.queue - self.queue // 4

    @property
    def queued_rows(self) -> int:
        return 3 * self.rows


class Security(BaseModel, frozen=True):
    """Keys and certificates are PEM."""

    identity: tuple[bytes, bytes] | None = Field(default=None, repr=False)
    client_authority: bytes | None = None
    # None lets anyone call. An empty list lets nobody.
    tokens: tuple[str, ...] | None = Field(default=None, repr=False)
    # Whether a certificate is out of date, so that no new connection can be made.
    expired: bool = False


class Settings(BaseModel, frozen=True):
    device: Literal["cpu", "cuda"]
    limits: Limits
    security: Security
    addresses: tuple[str, ...]
    # These answer health checks alone, and without TLS, which a kubelet cannot speak.
    health_addresses: tuple[str, ...]
    workers: int
    drain_seconds: float
    connection_seconds: float | None
