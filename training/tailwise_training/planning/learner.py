"""Learns the plan beside an agent, from the same replay."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy

import torch
from torch import Tensor, nn

from tailwise.spaces import ActionSpace, Space
from tailwise_training.agents import Agent, Served
from tailwise_training.agents.bodies import make_body
from tailwise_training.agents.critic_learner import RECENT_POLYAK, REVIEW_ROWS
from tailwise_training.agents.encoder import standardise_inputs
from tailwise_training.agents.optimiser import Lagging, Optimiser, check_finite
from tailwise_training.archive import State
from tailwise_training.planning import curves
from tailwise_training.planning.candidates import Proposals, make_candidates
from tailwise_training.planning.explorer import PLANNED, Explorer
from tailwise_training.planning.forecast import Forecast
from tailwise_training.planning.forecasting import learn_forecast
from tailwise_training.planning.grid import Grid
from tailwise_training.planning.grid_forecast import GridForecast
from tailwise_training.planning.plan import FEATURES, Plan
from tailwise_training.planning.planner import Planner
from tailwise_training.planning.pool import Pool, distinct_rows
from tailwise_training.planning.served import ServedPlan
from tailwise_training.planning.split_forecast import SplitForecast
from tailwise_training.replay import Replay, Transitions
from tailwise_training.representations import Representation
from tailwise_training.representations.categorical import Categorical
from tailwise_training.settings import Settings

# The plan takes a higher rate than the critic.
RATE_FACTOR = 2.0
TRANSITIONS, FORECAST_TRANSITIONS = 256, 128
PROPOSER_STATES = 24
REFIT_UPDATES = 300
# Updates of the forecast to each of the critic. A short run gets one to each, up to this many.
FORECAST_SHARE = 0.24
SHORT_FORECAST = 1200

# Passes on so many items, and may show progress meanwhile.
Counted = Callable[[Iterable[Tensor], int], Iterable[Tensor]]


class PlanLearner:
    """Made once the agent's returns are near enough to their final range to place a grid."""

    def __init__(
        self, agent: Agent, spaces: tuple[Space, ActionSpace], settings: Settings, replay: Replay
    ) -> None:
        self._spaces, self._rate = spaces, RATE_FACTOR * settings.learning_rate
        self._agent, self._settings, self._replay = agent, settings, replay
        self._pool, self._rows = Pool(replay), settings.scaled(TRANSITIONS)
        candidates = make_candidates(agent.served(), *spaces, settings.hidden)
        if isinstance(candidates, Proposals):
            self._standardised(candidates.proposer)
            self._proposer_optimiser = Optimiser(candidates.proposer, settings.learning_rate)
        self.online = Planner(candidates, Plan(self._make_body(), self._fresh_grid()))
        self._restart()
        self.explorer = Explorer(settings.copies, self.online.grid.points.device)

    def steer(self, observations: Tensor, masks: Tensor | None, actions: Tensor) -> Tensor:
        """The agent's exploring actions, with the plan's in place on the PLANNED copies."""
        steered = actions.clone()
        if len(actions) > 1:
            own = None if masks is None else masks[PLANNED]
            planned = self.explorer.act(self.online, observations[PLANNED], own)
            steered[PLANNED] = self._agent.perturbed(planned)
        return steered

    def update(self, progress: float) -> dict[str, Tensor]:
        observations, actions, results = self._pool.sample(self._rows)
        wanted = curves.averaged(self._backup(results), len(observations))
        loss = self.online.plan.loss(observations, actions, wanted)
        losses = {"plan_loss": self._optimiser.step(loss, progress)}
        self._lagging.follow(RECENT_POLYAK)
        if isinstance(proposals := self.online.candidates, Proposals):
            loss = self._proposer_loss(proposals, observations[:PROPOSER_STATES])
            losses["plan_actor_loss"] = self._proposer_optimiser.step(loss, progress)
        return losses

    def review(self, settling: bool) -> None:
        """Catch up with replay, and move the grid if the returns have moved."""
        self._pool = Pool(self._replay)
        own = [self.online, self._recent.plan]
        standardise_inputs(own, self._replay.contents().observation, keep_outputs=True)
        fresh, states = self._fresh_grid(), self._review_sample().observation
        if not self.online.grid.serves_for(fresh, states, coarsely=settling):
            self._move_to(fresh)

    def finish(self, agent: Served, counted: Counted) -> ServedPlan:
        """Learn the forecast of the plan as it will be served: beside this copy of the agent."""
        planner, settings = self.online, self._settings
        planner.candidates.agent = agent
        forecast = self._make_forecast(agent.critic.head).to(planner.grid.points.device)
        critics = settings.total_updates
        updates = math.ceil(min(max(FORECAST_SHARE * critics, SHORT_FORECAST), critics))
        sizes, limits = (updates, settings.scaled(FORECAST_TRANSITIONS)), self._agent.critic.limits
        losses = learn_forecast(forecast, planner, self._replay, self._rate, *sizes, limits)
        *_, last = counted(losses, updates)
        check_finite({"forecast_loss": last}, settings.steps)
        return ServedPlan(planner, forecast, self._spaces[1])

    def state(self) -> State:
        weights = {name: network.state_dict() for name, network in self._networks().items()}
        parts = {name: part.state() for name, part in self._parts().items()}
        return {"grid": self.online.grid.state(), "weights": weights, **parts}

    def restore(self, state: State) -> None:
        plan = Plan(self.online.plan.body, self.online.grid.restored(state["grid"]))
        self.online = Planner(self.online.candidates, plan)
        self._restart()
        for name, network in self._networks().items():
            network.load_state_dict(state["weights"][name])
        for name, part in self._parts().items():
            part.restore(state[name])

    def _networks(self) -> dict[str, nn.Module]:
        plans: dict[str, nn.Module] = {"online": self.online.plan, "recent": self._recent.plan}
        own = self.online.candidates
        return plans | ({"proposer": own.proposer} if isinstance(own, Proposals) else {})

    def _parts(self) -> dict[str, Explorer | Optimiser | Pool]:
        parts: dict[str, Explorer | Optimiser | Pool]
        parts = {"explorer": self.explorer, "optimiser": self._optimiser, "pool": self._pool}
        if isinstance(self.online.candidates, Proposals):
            parts["proposer_optimiser"] = self._proposer_optimiser
        return parts

    @torch.no_grad()
    def _backup(self, batch: Transitions) -> curves.Curves:
        planner = self._recent
        rows, places = distinct_rows(batch.next_observation, batch.next_mask)
        parts = []
        for part in batch.select(rows).split(planner.part_rows):
            seen = planner.survey(part.next_observation)
            parts.append(
                curves.of_best_actions(planner.grid, seen.curves, seen.means, part.next_mask)
            )
        best = curves.Curves(*(torch.cat(curve)[places] for curve in zip(*parts, strict=True)))
        if limits := self._agent.critic.limits:
            bounds = planner.limits(limits, batch.next_observation)
            best = curves.within(planner.grid.points, best, *bounds)
        gains, discounts = planner.gains(batch), batch.discount[:, None]
        return curves.backup(planner.grid.points, planner.grid, best, gains, discounts)

    def _proposer_loss(self, proposals: Proposals, states: Tensor) -> Tensor:
        grid = self.online.grid
        with torch.no_grad():
            trials = proposals.trials(states)
            outlook = self._recent.survey(states, trials)
            costs = curves.costs(grid, outlook.curves, grid.points[None], outlook.means)
        return proposals.loss(states, trials, costs)

    def _fresh_grid(self) -> Grid:
        critic = self._agent.critic
        returns = critic.believed(self._review_sample())
        rewards = self._replay.rewards if self._settings.gamma == 1 else None
        return Grid.covering(critic.online.support, returns, rewards)

    def _review_sample(self) -> Transitions:
        return self._replay.sample(self._replay.affordable(REVIEW_ROWS))

    def _move_to(self, grid: Grid) -> None:
        """Teach a plan on the new grid what the present one knows."""
        old = self.online.plan
        new = Plan(deepcopy(old.body), grid)
        optimiser = Optimiser(new, self._rate)
        for update in range(REFIT_UPDATES):
            states, actions, *_ = self._replay.sample(self._rows)
            with torch.no_grad():
                # A change of units is a backup, with their ratio as the discount.
                ratios = states.new_full((len(states), 1), old.grid.cell / grid.cell)
                gains = ratios * old.grid.origin(states) - grid.origin(states)
                known = old(states, actions[:, None])
                wanted = curves.backup(grid.points, old.grid, known, gains, ratios)
            optimiser.step(new.loss(states, actions, wanted), update / REFIT_UPDATES)
        self.online = Planner(self.online.candidates, new)
        self._restart()

    def _restart(self) -> None:
        self._optimiser = Optimiser(self.online.plan, self._rate)
        self._lagging = Lagging(self.online.plan)
        self._recent = Planner(self.online.candidates, self._lagging.network)

    def _make_forecast(self, like: Representation) -> Forecast:
        parts = self._make_body(), self.online.grid
        return (
            GridForecast(*parts) if isinstance(like, Categorical) else SplitForecast(*parts, like)
        )

    def _make_body(self) -> nn.Module:
        return self._standardised(make_body(*self._spaces, self._settings.hidden, FEATURES))

    def _standardised(self, network: nn.Module) -> nn.Module:
        observations = self._replay.contents().observation
        standardise_inputs([network.to(observations.device)], observations, keep_outputs=False)
        return network
