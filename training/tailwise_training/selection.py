"""Plays the network at intervals, and picks the one to export.

Where many actions are nearly tied, a policy can drift into a failure that its own forecast does
not show, and whether the last network does is down to chance. Only playing it can tell.
"""

import math
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tailwise.decisions import Doubles
from tailwise_training.agents import Served
from tailwise_training.archive import State
from tailwise_training.environments import Copies, blame
from tailwise_training.evaluation.play import Turn, longest_episode, play
from tailwise_training.settings import Settings
from tailwise_training.translation import Translator

# An evaluation is skipped while the earlier ones have taken over this share of the run's steps.
STEP_SHARE = 0.5


class Played(NamedTuple):
    steps: int
    network: Served
    # Discounted.
    returns: Doubles


class Selector:
    def __init__(self, envs: Copies, settings: Settings) -> None:
        """The copies are its own, so that no episode of training is disturbed."""
        self._envs, self._settings = envs, settings
        self._translator = Translator(envs, settings.horizon)
        entropy = np.random.SeedSequence([settings.seed, 1])
        self._seeds = entropy.generate_state(settings.evaluation_episodes).tolist()
        self._played: list[Played] = []
        self._spent = 0

    def is_due(self, done: int, rounds: int, steps: int) -> bool:
        times = self._settings.evaluations
        passed = done * times // rounds > (done - 1) * times // rounds
        return passed and (done == rounds or self._spent <= STEP_SHARE * steps)

    def evaluate(self, network: Served, steps: int) -> dict[str, float]:
        """For the mean, and on the same seeds each time."""
        envs, seeds, gamma = self._envs, self._seeds, self._settings.gamma
        most = longest_episode(envs, gamma, self._settings.horizon)
        waves = (seeds[start : start + envs.count] for start in range(0, len(seeds), envs.count))
        with blame(envs.name):
            games = [
                play(lambda turn: self._choose(network, turn, steps), envs, wave, gamma, most)
                for wave in waves
            ]
        returns = np.concatenate([game.returns for game in games])
        self._played.append(Played(steps, deepcopy(network), returns))
        self._spent += sum(game.steps for game in games)
        totals = np.concatenate([game.totals for game in games])
        return {"evaluation_return": returns.mean(), "evaluation_undiscounted": totals.mean()}

    def best(self) -> Played | None:
        returns = [played.returns for played in self._played]
        return self._played[latest_unbeaten(returns)] if returns else None

    def state(self) -> State:
        played = [(steps, network.state(), returns) for steps, network, returns in self._played]
        return {"played": played, "spent": self._spent}

    def restore(self, state: State, like: Served) -> None:
        self._spent = state["spent"]
        for steps, saved, returns in state["played"]:
            (network := deepcopy(like)).restore(saved)
            self._played.append(Played(steps, network, returns.numpy()))

    @torch.no_grad()
    def _choose(self, network: Served, turn: Turn, steps: int) -> NDArray[Any]:
        translator, device = self._translator, network.critic.support.offsets.device
        ages = np.full(len(turn.rows), turn.step)
        observations = translator.observations(turn.seen.observations, ages, steps).to(device)
        masks = translator.masks(turn.seen.masks)
        actions = network.for_mean(observations, None if masks is None else masks.to(device))
        return translator.for_envs(actions.cpu())


def latest_unbeaten(returns: list[Doubles]) -> int:
    """Later networks forecast better, so one gives way only to a gain that is sure and sizeable."""

    def beats(challenger: Doubles, holder: Doubles) -> bool:
        gains = challenger - holder
        doubt = 3 * gains.std(ddof=1) / math.sqrt(len(gains))
        return bool(gains.mean() > max(doubt, 0.25 * holder.std()))

    unbeaten = (not any(beats(other, own) for other in returns) for own in returns)
    return max(index for index, stands in enumerate(unbeaten) if stands)
