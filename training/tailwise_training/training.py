"""From an environment's id to a checked bundle. Knows nothing of MLflow."""

import random
import shlex
from importlib.metadata import version

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv

from tailwise.bundle import Bundle, Origin
from tailwise.errors import InvalidArgument
from tailwise.spaces import Box, Discrete
from tailwise_training import loop
from tailwise_training.agents import Agent
from tailwise_training.agents.c51 import C51
from tailwise_training.agents.dpo import DPO
from tailwise_training.collector import Collector
from tailwise_training.config import flag_words
from tailwise_training.environment import blame
from tailwise_training.evaluation.runs import evaluated
from tailwise_training.export import export
from tailwise_training.planning.learner import Counted
from tailwise_training.selection import choose_network
from tailwise_training.settings import C51Settings, DPOSettings, Settings


class Training:
    """Making one checks all that can be checked before the first step."""

    def __init__(self, agent: str, env_id: str, envs: SyncVectorEnv, settings: Settings) -> None:
        if (settings.horizon or 0) > (each := settings.steps // settings.copies):
            raise InvalidArgument(
                f"--horizon: got {settings.horizon}, which is never reached: each of the "
                f"{settings.copies} copies takes {each} steps. Use more --steps or fewer --envs."
            )
        self.device = choose_device(settings.device)
        torch.set_num_threads(settings.threads)
        torch.manual_seed(settings.seed)
        # Many environments draw from the global generators.
        random.seed(settings.seed)
        np.random.seed(settings.seed)  # noqa: NPY002
        self.collector = Collector(envs, env_id, settings)
        self.origin = _origin(agent, env_id, settings)
        self._settings = settings
        self._envs = envs
        self.agent = self._make_agent()

    def run(self, report: loop.Report, counted: Counted = lambda items, _: items) -> Bundle:
        """`counted` is handed the updates of the forecast, which follow the last step."""
        collector, settings = self.collector, self._settings
        # The far tails of a softmax are denormal, and those slow the CPU many times over.
        torch.set_flush_denormal(True)
        # After freeing a block this large, glibc keeps smaller ones. Otherwise each update hands
        # its memory back to the system, and the next pays for it again in page faults.
        torch.empty(30 * 2**20, dtype=torch.uint8)
        try:
            replay, kept, planning = loop.run(self.agent, collector, settings, self.device, report)
            with blame(self.origin.environment):
                chosen = choose_network(list(kept.values()), self._envs, collector, settings)
            step, network = list(kept.items())[chosen]
            report(collector.steps, {"exported_step": step})
            plan = planning.finish(network, counted).cpu() if planning else None
        finally:
            torch.set_flush_denormal(False)
        spaces = collector.observation_space, collector.action_space
        seen = replay.contents().observation
        return export(
            network.cpu(), seen, spaces, settings.gamma, self.origin, plan, settings.horizon
        )

    def evaluated(self, bundle: Bundle) -> Bundle:
        return evaluated(bundle, self._envs, self.collector.steps)

    def _make_agent(self) -> Agent:
        observations, actions = self.collector.observed, self.collector.action_space
        if isinstance(self._settings, C51Settings) and isinstance(actions, Discrete):
            return C51(observations, actions, self._settings, self.device)
        if isinstance(self._settings, DPOSettings) and isinstance(actions, Box):
            return DPO(observations, actions, self._settings, self.device)
        right = "c51" if isinstance(actions, Discrete) else "dpo"
        env_id = self.origin.environment
        raise InvalidArgument(
            f"{env_id} has actions {self._envs.single_action_space}, which {self.origin.agent} "
            f"cannot take. Use {right}: tailwise train {right} {shlex.quote(env_id)}"
        )


def choose_device(asked: str) -> torch.device:
    if asked == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if asked == "cuda":
        cause = "it sees no GPU" if torch.version.cuda else "it is built without CUDA"
        raise InvalidArgument(
            f"--device cuda: torch {torch.__version__} cannot use CUDA, since {cause}. "
            "Use --device cpu, or a machine with an NVIDIA GPU and a CUDA build of torch."
        )
    return torch.device("cpu")


def _origin(agent: str, env_id: str, settings: Settings) -> Origin:
    changed = settings.model_dump(exclude_defaults=True)
    flags = [word for key, value in changed.items() for word in flag_words(key, value)]
    return Origin(
        agent=agent,
        environment=env_id,
        command=shlex.join(["tailwise", "train", agent, env_id, *flags]),
        settings=settings.model_dump(),
        libraries={name: version(name) for name in ("tailwise", "torch", "gymnasium")},
    )
