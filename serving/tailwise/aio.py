"""The client for asyncio. It has the same methods, to be awaited."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self, SupportsFloat

from numpy.typing import ArrayLike

from tailwise.client import Client
from tailwise.decisions import Decision, Decisions, Description, EpisodeStep
from tailwise.interface import Objectives
from tailwise.objectives import MEAN, Objective, as_objective
from tailwise.planning import check_for_episodes
from tailwise.remote import asking
from tailwise.remote.policy import RemotePolicy


class AsyncClient:
    """It takes the arguments of `Client`."""

    def __init__(self, address: str = "localhost:50051", **options: Any) -> None:
        self._client = Client(address, **options)

    def policy(self, model: str = "", *, timeout: float | None = None) -> "AsyncPolicy":
        return AsyncPolicy(self._client.policy(model, timeout=timeout))

    async def models(self) -> list[Description]:
        return await asyncio.to_thread(self._client.models)

    async def check_health(self) -> None:
        await asyncio.to_thread(self._client.check_health)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncPolicy:
    def __init__(self, policy: RemotePolicy) -> None:
        self._policy = policy

    def episode(self, objective: Objective | str = MEAN, *, token: bytes = b"") -> "AsyncEpisode":
        return AsyncEpisode(self, check_for_episodes(as_objective(objective)), token)

    async def act(
        self,
        observation: ArrayLike,
        objective: Objective | str = MEAN,
        *,
        action_mask: ArrayLike | None = None,
        with_alternatives: bool = False,
        episode: EpisodeStep | None = None,
        step: int | None = None,
    ) -> Decision:
        lane = self._policy.lane or await asyncio.to_thread(self._policy.open)
        given = observation, objective, action_mask, with_alternatives, episode, step
        return await asyncio.wrap_future(lane.submit(asking.one(lane.known, *given)))

    async def act_batch(
        self,
        observations: ArrayLike,
        objectives: Objectives = MEAN,
        *,
        action_masks: ArrayLike | None = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        rest: dict[str, Any] = {"action_masks": action_masks, "episodes": episodes, "steps": steps}
        return await asyncio.to_thread(self._policy.act_batch, observations, objectives, **rest)

    async def describe(self) -> Description:
        return await asyncio.to_thread(self._policy.describe)


class AsyncEpisode:
    """A step that fails or is cancelled changes nothing, and can be tried again."""

    def __init__(self, policy: AsyncPolicy, objective: Objective, token: bytes) -> None:
        self.objective, self.token = objective, token
        self._policy = policy

    async def act(
        self,
        observation: ArrayLike,
        reward: SupportsFloat | None = None,
        *,
        action_mask: ArrayLike | None = None,
        with_alternatives: bool = False,
    ) -> Decision:
        rest: dict[str, Any] = {"action_mask": action_mask, "with_alternatives": with_alternatives}
        step = EpisodeStep(self.token, reward)
        decision = await self._policy.act(observation, self.objective, episode=step, **rest)
        assert decision.progress is not None
        self.token = decision.progress.token
        return decision
