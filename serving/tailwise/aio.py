"""The client for asyncio. It has the same methods, to be awaited."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self, SupportsFloat, TypeVar

from numpy.typing import ArrayLike

from tailwise.client import Client
from tailwise.decisions import Decision, Decisions, Description, EpisodeStep
from tailwise.interface import GivenMask, Objectives, Observation
from tailwise.objectives import MEAN, Objective, as_objective
from tailwise.planning import check_for_episodes
from tailwise.remote import asking
from tailwise.remote.lane import GRACE_SECONDS, expired
from tailwise.remote.policy import RemotePolicy

Result = TypeVar("Result")

# For calls other than single decisions, which need none of their own.
THREADS = 32


class AsyncClient:
    """It takes the arguments of `Client`."""

    def __init__(self, address: str = "localhost:50051", **options: Any) -> None:
        self._client = Client(address, **options)
        # Not the loop's own, which a server that hangs would fill.
        self._threads = ThreadPoolExecutor(THREADS)

    def policy(self, model: str = "", *, timeout: float | None = None) -> "AsyncPolicy":
        return AsyncPolicy(self._client.policy(model, timeout=timeout), self._threads)

    async def models(self) -> list[Description]:
        return await _within(self._client.deadline(), self._threads.submit(self._client.models))

    async def check_health(self) -> None:
        await _within(self._client.deadline(), self._threads.submit(self._client.check_health))

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)
        self._threads.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncPolicy:
    def __init__(self, policy: RemotePolicy, threads: ThreadPoolExecutor) -> None:
        self._policy, self._threads = policy, threads

    def episode(self, objective: Objective | str = MEAN, *, token: bytes = b"") -> "AsyncEpisode":
        return AsyncEpisode(self, check_for_episodes(as_objective(objective)), token)

    async def act(
        self,
        observation: Observation,
        objective: Objective | str = MEAN,
        *,
        action_mask: GivenMask = None,
        with_alternatives: bool = False,
        episode: EpisodeStep | None = None,
        step: int | None = None,
    ) -> Decision:
        policy, deadline = self._policy, self._policy.deadline()
        lane = policy.lane or await self._in_thread(lambda: policy.lane or policy.open(deadline))
        given = observation, objective, action_mask, with_alternatives, episode, step
        decision = lane.submit(asking.one(lane.known, *given), deadline)
        return await _within(deadline, decision)

    async def act_batch(
        self,
        observations: Observation,
        objectives: Objectives = MEAN,
        *,
        action_masks: GivenMask = None,
        episodes: Sequence[EpisodeStep] | None = None,
        steps: ArrayLike | None = None,
    ) -> Decisions:
        rest: dict[str, Any] = {"action_masks": action_masks, "episodes": episodes, "steps": steps}
        return await self._in_thread(
            partial(self._policy.act_batch, observations, objectives, **rest)
        )

    async def describe(self) -> Description:
        return await self._in_thread(self._policy.describe)

    async def _in_thread(self, call: Callable[[], Result]) -> Result:
        return await _within(self._policy.deadline(), self._threads.submit(call))


class AsyncEpisode:
    """A step that fails or is cancelled changes nothing, and can be tried again."""

    def __init__(self, policy: AsyncPolicy, objective: Objective, token: bytes) -> None:
        self.objective, self.token = objective, token
        self._policy = policy

    async def act(
        self,
        observation: Observation,
        reward: SupportsFloat | None = None,
        *,
        action_mask: GivenMask = None,
        with_alternatives: bool = False,
    ) -> Decision:
        rest: dict[str, Any] = {"action_mask": action_mask, "with_alternatives": with_alternatives}
        step = EpisodeStep(self.token, reward)
        decision = await self._policy.act(observation, self.objective, episode=step, **rest)
        assert decision.progress is not None
        self.token = decision.progress.token
        return decision


async def _within(deadline: float, future: Future[Result]) -> Result:
    try:
        async with asyncio.timeout(deadline + GRACE_SECONDS - time.monotonic()):
            return await asyncio.wrap_future(future)
    except TimeoutError:
        raise expired() from None
