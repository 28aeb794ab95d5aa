"""Takes steps of episodes: the plan picks each action, and the forecast is scored on the whole."""

from itertools import compress

import numpy as np

from tailwise import risk
from tailwise.bundle import Manifest
from tailwise.decisions import Doubles, Floats
from tailwise.inputs import for_each_row
from tailwise.masks import Mask
from tailwise.objectives import MEAN, ChanceAbove, CVaR, MeanVariance, Objective
from tailwise.planning import FAR, plan_inputs, resolved
from tailwise.runtime import PlanRuntime
from tailwise.tokens import Standing, Tokens
from tailwise.units import Units
from tailwise.weighing import Weighed, Weigher, scores

# How far under acting for the mean a plan may score and still be followed, in deviations of that.
PATIENCE = 0.2


class PlanFollower:
    def __init__(self, runtime: PlanRuntime, manifest: Manifest, name: str, plain: Weigher) -> None:
        assert manifest.plan is not None
        runtime.check(manifest)
        self.tokens = Tokens(name, manifest.discount, manifest.horizon, Units.of(manifest))
        self._runtime, self._plain = runtime, plain
        self._all_allowed = np.ones((1, len(manifest.plan.examples[0].costs)), np.bool_)
        self._overpromise = manifest.plan.overpromise

    def weigh(
        self, rows: Floats, objectives: list[Objective], masks: Mask | None, at: list[Standing]
    ) -> Weighed:
        weighed = self._follow(rows, objectives, masks, at)
        if poor := self._poor_openings(
            rows, for_each_row(objectives, len(rows)), masks, at, weighed
        ):
            at = [s._replace(target=FAR) if row in poor else s for row, s in enumerate(at)]
            return self._follow(rows, objectives, masks, at)
        return weighed

    def _follow(
        self, rows: Floats, objectives: list[Objective], masks: Mask | None, at: list[Standing]
    ) -> Weighed:
        each = for_each_row(objectives, len(rows))
        allowed = self._all_allowed.repeat(len(rows), 0) if masks is None else masks
        planned, costs, values, probabilities, *proposals = self._runtime.run(
            rows, *plan_inputs(each, [standing.target for standing in at]), allowed
        )
        best = (costs if masks is None else np.where(masks, costs, np.inf)).argmin(1)
        self._plain.check_finite(probabilities, values, costs, planned, *proposals)
        if len(rows) == 1:
            scored = scores(objectives, _whole_returns(objectives, values, at), probabilities)
        else:
            # The plan has chosen, and only a lone step can be asked for its alternatives.
            chosen, scored = (np.arange(len(rows))[:, None], best[:, None]), np.zeros(costs.shape)
            own = np.broadcast_to(values, probabilities.shape)[chosen]
            whole = _whole_returns(objectives, own, at)
            scored[chosen] = scores(objectives, whole, probabilities[chosen])
        self._plain.check_finite(scored)
        progress = [
            self.tokens.issue(objective, standing.with_target(target))
            for objective, standing, target in zip(each, at, planned[:, 0].tolist(), strict=True)
        ]
        actions = proposals[0] if proposals else None
        return Weighed(values, probabilities, actions, scored, best, progress)

    def _poor_openings(
        self,
        rows: Floats,
        asked: list[Objective],
        masks: Mask | None,
        at: list[Standing],
        own: Weighed,
    ) -> set[int]:
        """First steps that, less the overpromise, score plainly under acting for the mean."""
        first = [
            row
            for row, standing in enumerate(at)
            if standing.target is None and isinstance(asked[row], CVaR | MeanVariance)
        ]
        if not first:
            return set()
        allowed = None if masks is None else masks[first]
        values, probabilities, _ = self._plain.weigh(rows[first], [MEAN], allowed).of_best()
        neutral = values[:, None], probabilities[:, None]
        # At the level that was planned for. A finer one would compare two traces of noise.
        planned = [resolved(asked[row]) for row in first]
        floors = scores(planned, *neutral)
        floors = floors + self._overpromise - PATIENCE * np.sqrt(risk.variance(*neutral))
        promises = scores(planned, *(part[first, None] for part in own.of_best()[:2]))
        return set(compress(first, (promises < floors)[:, 0]))


def _whole_returns(objectives: list[Objective], values: Floats, at: list[Standing]) -> Doubles:
    earned, weights = np.array([(s.earned, s.weight) for s in at]).T[..., None, None]
    rest = weights * values
    if any(chances := [isinstance(objective, ChanceAbove) for objective in objectives]):
        # What was earned may cancel a value, and leave its rounding above a threshold of 0.
        rest -= risk.VALUE_ROUNDING * np.abs(rest) * np.array(chances)[:, None, None]
    return np.asarray(earned + rest)
