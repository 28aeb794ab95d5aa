"""What a caller may ask to maximise. Returns are rewards, so the risky tail is the lower one."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Self

from tailwise import risk
from tailwise.errors import InvalidArgument
from tailwise.risk import Array


@dataclass(frozen=True, init=False, repr=False)
class Objective:
    """A kind of objective, at a level."""

    level: float

    name: ClassVar[str]
    # Its field in the wire contract, and the level's field there, which is also its keyword.
    wire_field: ClassVar[str]
    parameter: ClassVar[str]
    wanted: ClassVar[str]
    allows: ClassVar["staticmethod[[float], bool]"]
    measure: ClassVar["staticmethod[[Array, Array, Array], Array]"]

    def __init__(self, level: float | None) -> None:
        if not isinstance(level, Real) or not self.allows(float(level)):
            raise InvalidArgument(
                f"objective.{self.wire_field}.{self.parameter}: got {level!r}, want {self.wanted}"
            )
        object.__setattr__(self, "level", float(level))

    @classmethod
    def explicit(cls, level: float) -> Self:
        """This objective at a level whose meaning is not in doubt."""
        return cls(**{cls.parameter: level})

    def score(self, values: Array, probabilities: Array) -> Array:
        return self.measure(values, probabilities, self.level)

    def __str__(self) -> str:
        return f"{self.name}:{_text(self.level)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parameter}={self.level!r})"


class Mean(Objective):
    """The expected return."""

    name = wire_field = "mean"
    parameter = ""
    measure = staticmethod(lambda values, probabilities, _: risk.mean(values, probabilities))

    def __init__(self) -> None:
        object.__setattr__(self, "level", 0.0)

    @classmethod
    def explicit(cls, level: float) -> Self:
        return cls()

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return "Mean()"


class _LowerTail(Objective):
    parameter = "worst"
    wanted = "a share above 0 and at most 1, such as 0.05 for the worst 5%"
    allows = staticmethod(lambda level: 0 < level <= 1)

    def __init__(self, level: float | None = None, /, *, worst: float | None = None) -> None:
        if level is not None and worst is not None:
            raise InvalidArgument(f"objective: got two levels, {level} and {worst}; want one")
        super().__init__(worst if level is None else level)
        if level is not None and self._reads_as_confidence():
            share, rest, kind = _text(self.level), f"{1 - self.level:.10g}", type(self).__name__
            raise InvalidArgument(
                f"objective: {self.name} at {share} is ambiguous, since finance quotes confidence "
                f"levels. For the worst {100 * (1 - self.level):.6g}% of outcomes write "
                f"{self.name}:{rest} or {kind}({rest}). For the worst {100 * self.level:.10g}% "
                f"write {self.name}:worst={share} or {kind}(worst={share})."
            )

    def _reads_as_confidence(self) -> bool:
        # 0.9 as a float32 is a little under 0.9.
        return 0.9 - 1e-7 <= self.level < 1

    def __str__(self) -> str:
        return f"{self.name}:{'worst=' * self._reads_as_confidence()}{_text(self.level)}"


class CVaR(_LowerTail):
    """The mean of the worst share of outcomes."""

    name = wire_field = "cvar"
    measure = staticmethod(risk.cvar)


class VaR(_LowerTail):
    """The smallest return z with Pr(Z <= z) >= worst."""

    name, wire_field = "var", "value_at_risk"
    measure = staticmethod(risk.value_at_risk)


class UpperCVaR(Objective):
    """The mean of the outcomes above the worst share. It seeks risk."""

    name, wire_field, parameter = "upper-cvar", "upper_cvar", "worst"
    wanted = "a share of at least 0 and under 1, such as 0.9 for the best 10%"
    allows = staticmethod(lambda level: 0 <= level < 1)
    measure = staticmethod(risk.upper_cvar)

    def __init__(self, worst: float) -> None:
        super().__init__(worst)


class MeanVariance(Objective):
    """The mean less `risk_aversion` times the variance."""

    name, wire_field, parameter = "mean-variance", "mean_variance", "risk_aversion"
    # With that bound no float32 returns can overflow the score.
    wanted = "a number from 0 to 1e200"
    allows = staticmethod(lambda level: 0 <= level <= 1e200)
    measure = staticmethod(risk.mean_variance)

    def __init__(self, risk_aversion: float) -> None:
        super().__init__(risk_aversion)


class ChanceAbove(Objective):
    """The chance of a return strictly above `value`."""

    name, wire_field, parameter = "chance-above", "chance_above", "value"
    wanted = "a finite number"
    allows = staticmethod(math.isfinite)
    measure = staticmethod(risk.chance_above)

    def __init__(self, value: float) -> None:
        super().__init__(value)


KINDS: tuple[type[Objective], ...] = (Mean, CVaR, VaR, MeanVariance, UpperCVaR, ChanceAbove)
MEAN = Mean()
EXAMPLES = "mean, cvar:0.1, var:0.05, mean-variance:0.2, upper-cvar:0.9 or chance-above:30"

_BY_NAME = {name.replace("-", "_"): k for k in KINDS for name in (k.name, k.wire_field)}
_SYNTAX = re.compile(r"(?P<kind>\w+)(?::(?:(?P<keyword>\w+)=)?(?P<level>[^%]+)(?P<percent>%)?)?")


def parse_objective(text: str) -> Objective:
    """From text such as `cvar:0.1`, `cvar:10%` or `cvar:worst=0.95`."""
    head, colon, tail = text.strip().lower().partition(":")
    tidy = head.strip().replace("-", "_") + colon + "=".join(p.strip() for p in tail.split("="))
    match = _SYNTAX.fullmatch(tidy)
    kind = _BY_NAME.get(match["kind"]) if match else None
    if match and kind is Mean and not colon:
        return MEAN
    refusal = InvalidArgument(f"objective: got {text!r:.80}, want one like {EXAMPLES}")
    if not match or kind in (None, Mean) or not colon:
        raise refusal
    if match["keyword"] not in (None, kind.parameter) or (
        match["percent"] and kind.parameter != "worst"
    ):
        raise refusal
    try:
        level = float(match["level"]) / (100 if match["percent"] else 1)
    except ValueError:
        raise refusal from None
    return kind.explicit(level) if match["keyword"] else kind(level)


def as_objective(objective: Objective | str) -> Objective:
    if isinstance(objective, Objective):
        return objective
    if isinstance(objective, str):
        return parse_objective(objective)
    raise InvalidArgument(f"objective: got {objective!r:.80}, want CVaR(0.1) or text: {EXAMPLES}")


def _text(level: float) -> str:
    return repr(level).removesuffix(".0")
