"""Risk-aware policies: ask for an objective, get an action and its return distribution."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Both libraries read these on import, and otherwise upload usage data.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

if TYPE_CHECKING:
    from tailwise.aio import AsyncClient as AsyncClient
    from tailwise.client import Client as Client
    from tailwise.decisions import Decision as Decision
    from tailwise.decisions import Decisions as Decisions
    from tailwise.decisions import Distribution as Distribution
    from tailwise.decisions import EpisodeStep as EpisodeStep
    from tailwise.errors import DeadlineExceeded as DeadlineExceeded
    from tailwise.errors import FailedPrecondition as FailedPrecondition
    from tailwise.errors import InvalidArgument as InvalidArgument
    from tailwise.errors import NotFound as NotFound
    from tailwise.errors import ResourceExhausted as ResourceExhausted
    from tailwise.errors import TailwiseError as TailwiseError
    from tailwise.errors import Unauthenticated as Unauthenticated
    from tailwise.errors import Unavailable as Unavailable
    from tailwise.interface import Episode as Episode
    from tailwise.interface import Policy as Policy
    from tailwise.objectives import ChanceAbove as ChanceAbove
    from tailwise.objectives import CVaR as CVaR
    from tailwise.objectives import Mean as Mean
    from tailwise.objectives import MeanVariance as MeanVariance
    from tailwise.objectives import Objective as Objective
    from tailwise.objectives import UpperCVaR as UpperCVaR
    from tailwise.objectives import VaR as VaR
    from tailwise.sources import load as load

# Imported on first use, so that `tailwise --help` loads neither numpy nor gRPC.
_EXPORTS = {
    "aio": ["AsyncClient"],
    "client": ["Client"],
    "decisions": ["Decision", "Decisions", "Distribution", "EpisodeStep"],
    "errors": [
        *("DeadlineExceeded", "FailedPrecondition", "InvalidArgument", "NotFound"),
        *("ResourceExhausted", "TailwiseError", "Unauthenticated", "Unavailable"),
    ],
    "interface": ["Episode", "Policy"],
    "objectives": ["ChanceAbove", "CVaR", "Mean", "MeanVariance", "Objective", "UpperCVaR", "VaR"],
    "sources": ["load"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailwise' has no attribute {name!r}")
    return getattr(import_module(f"tailwise.{_HOMES[name]}"), name)
