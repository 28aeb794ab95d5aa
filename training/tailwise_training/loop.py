"""The one run loop: act, store, learn."""

import logging
import math
from collections import deque

import numpy as np
import torch
from torch import Tensor

from tailwise.errors import InvalidArgument
from tailwise_training.agents import Agent
from tailwise_training.agents.encoder import standardise_inputs
from tailwise_training.agents.optimiser import check_finite
from tailwise_training.archive import State
from tailwise_training.capture import Captured
from tailwise_training.collector import Collector
from tailwise_training.coverage import Coverage
from tailwise_training.exploration import Wanderer
from tailwise_training.images import Image, images_in
from tailwise_training.planning.learner import PlanLearner
from tailwise_training.replay import Replay, Transitions
from tailwise_training.settings import Settings
from tailwise_training.walks import RECENT_ROUNDS, RecentWalks, walks_to_end

REVIEWS = 50
REPLAY_ROWS = 1_000_000
REPLAY_BYTES = 2 * 2**30
LONG_HORIZON = 30
MAX_WALKS = 16_384
# Updates in a row share one backup, up to about the lag of the copy that gives it.
MOST_TOGETHER = 4

# From here the learning rate is too low to mend what moving the atoms disturbs.
SETTLING = 0.75
# A long horizon multiplies a refit's error. In learnt values, that is past mending from here.
LAST_REFIT = 0.4
# Before this share of the run, returns are too far from their final range to plan for.
PLANNING_STARTS = 0.25
# Rounds to each update of the plan, which costs about as much as two of the critic's.
PLAN_EVERY = 3

_NEW_EPISODES = "The open episodes cannot go on, so new ones begin."
_log = logging.getLogger(__name__)


class Loop:
    """Either `warm_up` or `restore` it. Then `advance` it, until it has done its `rounds`."""

    def __init__(
        self, agent: Agent, collector: Collector, settings: Settings, device: torch.device
    ) -> None:
        self.done = self.rounds = 0
        self.planning: PlanLearner | None = None
        self._agent, self._collector = agent, collector
        self._settings, self._device = settings, device
        self._wanderer = Wanderer(collector.envs.action_space, settings)
        self.coverage = Coverage(collector.envs.observation_space)
        self._together = math.gcd(settings.updates, MOST_TOGETHER)
        self._losses: dict[str, Tensor] = {}
        self._update = Captured(agent.update) if settings.cuda_graph else agent.update
        like, images = self._like(), images_in(collector.translator.observed)
        self.replay = Replay(_capacity(settings, like, images), like, device, images)
        rounds = max(
            min(RECENT_ROUNDS, self.replay.capacity // (8 * settings.copies)), settings.walk
        )
        self._walks = RecentWalks(
            Replay(settings.copies * rounds, like, device, images), settings.walk
        )

    def warm_up(self) -> None:
        """Act at random, to learn the scale of observations and returns."""
        collector, settings, replay = self._collector, self._settings, self.replay
        kept = max(replay.affordable(replay.capacity) // settings.copies, 1)
        history, exact = deque(maxlen=kept), deque(maxlen=kept)  # type: ignore[var-annotated]
        # Whole episodes show the level of returns at every step, so wait a while for them.
        while not history or (
            collector.steps < replay.capacity
            and (
                collector.steps < min(settings.warmup, settings.steps // 2)
                or (collector.episodes < settings.copies and collector.steps < settings.steps // 5)
            )
        ):
            exact.append(collector.seen.observations)
            history.append(
                collector.step(self._wanderer.mix(None, collector.masks, collector.ages, 0))
            )
            self._store(history[-1].learnable())
        collector.translator.check_rounding(np.concatenate(exact))
        walks = walks_to_end(history)
        self._start(walks.select(torch.randperm(len(walks.reward))[:MAX_WALKS]))
        self.rounds = max(math.ceil((settings.steps - collector.steps) / settings.copies), 1)

    def advance(self) -> None:
        """One step of every copy, and the updates that follow it."""
        self._round(collecting=True)

    def relearn(self, state: State) -> None:
        """Restore all but the networks, which take the run's updates so far again, from replay."""
        self.rounds = state["rounds"]
        self.replay.restore(state["replay"])
        self._wanderer.restore(state["wanderer"])
        if not self._collector.restore(state["collector"]):
            _log.warning(_NEW_EPISODES)
        self._start(self.replay.sample(self.replay.affordable(MAX_WALKS)))
        while self.done < state["done"]:
            self._round(collecting=False)

    def metrics(self) -> dict[str, float]:
        check_finite(self._losses, self._collector.steps)
        offsets = self._agent.critic.online.support.offsets
        return {name: loss.item() for name, loss in self._losses.items()} | {
            "epsilon": self._wanderer.epsilons((self.done - 1) / self.rounds).mean(),
            "atom_range": (offsets[-1] - offsets[0]).item(),
        }

    def check_episodes_end(self) -> None:
        collector, settings = self._collector, self._settings
        endless = collector.ages[0] > max(self.rounds // 2, collector.longest_episode)
        if endless and settings.gamma == 1 and not settings.horizon:
            raise InvalidArgument(
                f"the learnt policy ended no episode in its last {collector.ages[0]} steps, and "
                "with --gamma 1 an endless return has no finite value. Use a discount such as "
                "--gamma 0.99, or a --horizon, or more --steps."
            )

    def state(self) -> State:
        check_finite(self._losses, self._collector.steps)
        parts = {name: part.state() for name, part in self._parts().items()}
        planning = self.planning and self.planning.state()
        parts |= {"collector": self._collector.state(), "coverage": self.coverage.state()}
        return parts | {"done": self.done, "rounds": self.rounds, "planning": planning}

    def restore(self, state: State) -> None:
        self.done, self.rounds = state["done"], state["rounds"]
        went_on = self._collector.restore(state["collector"])
        for name, part in self._parts().items():
            part.restore(state[name])
        # Format 1 has none, and the export then goes by replay.
        if "coverage" in state:
            self.coverage.restore(state["coverage"])
        if state["planning"]:
            self.planning = self._make_planning()
            self.planning.restore(state["planning"])
        if not went_on:
            _log.warning(_NEW_EPISODES)
            self._walks.cut(torch.tensor(True))
            if self.planning:
                self.planning.explorer.restart()

    def _start(self, walks: Transitions) -> None:
        seen = self.replay.contents().observation
        standardise_inputs(self._agent.networks, seen, keep_outputs=False)
        self._agent.critic.start(walks.map(lambda column: column.to(self._device)), self.replay)

    def _round(self, collecting: bool) -> None:
        settings, progress = self._settings, self.done / self.rounds
        self.done += 1
        plan_from = math.ceil(PLANNING_STARTS * self.rounds)
        if settings.episode_risk and self.done == plan_from:
            self.planning = self._make_planning()
        if collecting:
            self._collect(progress)
        self._agent.anneal(progress)
        for _ in range(settings.updates // self._together):
            self._losses |= self._update(self._sample(self._together * settings.batch_size))
        # The plan takes no walks, so a long horizon needs many backups for each of its steps.
        every = 1 if (settings.horizon or 0) >= LONG_HORIZON else PLAN_EVERY
        if self.planning and (planned := self.done - plan_from) % every == 0:
            for _ in range(settings.updates):
                self._losses |= self.planning.update(planned / (self.rounds + 1 - plan_from))
        every = max(self.rounds // REVIEWS, math.ceil(50 / settings.updates))
        if self.done % every == 0 and self.done + every // 2 <= self.rounds:
            self._review(progress)

    def _parts(self) -> dict[str, Agent | Replay | RecentWalks | Wanderer]:
        return {
            "agent": self._agent,
            "replay": self.replay,
            "walks": self._walks,
            "wanderer": self._wanderer,
        }

    def _collect(self, progress: float) -> None:
        collector, planning = self._collector, self.planning
        observations = collector.observations.to(self._device)
        masks = None if collector.masks is None else collector.masks.to(self._device)
        own = self._agent.explore(observations, masks)
        steered = (planning.steer(observations, masks, own) if planning else own).cpu()
        if steered.is_floating_point():
            check_finite({"actor's output": steered}, collector.steps)
        actions = self._wanderer.mix(steered, collector.masks, collector.ages, progress)
        latest = collector.step(actions)
        self._store(latest.learnable())
        if self._settings.walk > 1:
            self._walks.add(latest, (actions != own.cpu()).view(len(actions), -1).any(1))
        if planning:
            planning.explorer.observe(latest.transitions, latest.ended)

    def _store(self, transitions: Transitions) -> None:
        self.replay.add(transitions)
        self.coverage.add(transitions.observation)

    def _sample(self, rows: int) -> Transitions:
        walks, critic = self._walks.replay, self._agent.critic
        # Walks are noisier than single steps, so only a long horizon gains by them. Those of noisy
        # play earn less than the served policy would, so the forecast settles without them.
        misleading = critic.settling and not self._agent.explores_greedily
        if critic.horizon < LONG_HORIZON or misleading or len(walks) == 0 or rows < 4:
            return self.replay.sample(rows)
        return Transitions.joined([self.replay.sample(rows - rows // 4), walks.sample(rows // 4)])

    def _review(self, progress: float) -> None:
        critic, settling = self._agent.critic, progress > SETTLING
        check_finite(self._losses, self._collector.steps)
        seen = self.replay.contents().observation
        standardise_inputs(self._agent.networks, seen, keep_outputs=True)
        late = progress > LAST_REFIT and critic.horizon >= LONG_HORIZON
        critic.review(self.replay, settling, only_widen=late and critic.online.head.learns_values)
        if self.planning:
            self.planning.review(settling)
        if isinstance(self._update, Captured):
            self._update.forget()

    def _make_planning(self) -> PlanLearner:
        spaces = self._collector.translator.observed, self._collector.envs.action_space
        return PlanLearner(self._agent, spaces, self._settings, self.replay)

    def _like(self) -> Transitions:
        """Of the shapes that the collector's will have."""
        seen, masks = self._collector.observations, self._collector.masks
        actions = torch.from_numpy(self._wanderer.state()["drawn"])
        return Transitions(seen, actions, seen[:, 0], seen[:, 0], seen, masks, masks)


def _capacity(settings: Settings, like: Transitions, images: list[Image]) -> int:
    row = sum(column[0].nbytes for column in like.tensors())
    # Of two float32 images, one is the following transition's too, and pixels take a byte.
    row -= sum(image.space.size * (7 if image.space.pixels else 4) for image in images)
    fitting = max(REPLAY_BYTES // row, settings.copies)
    return min(settings.replay_size or min(REPLAY_ROWS, fitting), settings.steps + settings.copies)
