"""The one run loop: act, store, learn."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from tailwise.errors import InvalidArgument
from tailwise_training.agents import Agent, Served
from tailwise_training.agents.encoder import standardise_inputs
from tailwise_training.agents.optimiser import check_finite
from tailwise_training.collector import Collector
from tailwise_training.planning.learner import PlanLearner
from tailwise_training.replay import Replay, Transitions
from tailwise_training.selection import kept_shares
from tailwise_training.settings import Settings
from tailwise_training.walks import LONGEST_WALK, RECENT_ROUNDS, RecentWalks, walks_to_end

REPORTS = 200
REVIEWS = 50
REPLAY_ROWS = 1_000_000
REPLAY_BYTES = 2 * 2**30
LONG_HORIZON = 30
MAX_WALKS = 16_384
# Random actions fall from all to `epsilon` over this share of the run.
EXPLORATION_SHARE = 0.4

# From here the learning rate is too low to mend what moving the atoms disturbs.
SETTLING = 0.75
# Before this share of the run, returns are too far from their final range to plan for.
PLANNING_STARTS = 0.25
# Rounds to each update of the plan, which costs about as much as two of the critic's.
PLAN_EVERY = 3

# Takes the environment steps so far, and the latest metrics.
Report = Callable[[int, dict[str, float]], None]


class Learnt(NamedTuple):
    replay: Replay
    # Copies of the served network from late in the run, by the steps taken. The last is final.
    networks: dict[int, Served]
    planning: PlanLearner | None


def run(
    agent: Agent, collector: Collector, settings: Settings, device: torch.device, report: Report
) -> Learnt:
    replay = _warm_up(agent, collector, settings, device)
    rounds = max(math.ceil((settings.steps - collector.steps) / settings.copies), 1)
    report_every = max(min(rounds // REPORTS, 250), 1)
    review_every = max(rounds // REVIEWS, 50)
    final_epsilon = _final_epsilons(settings).to(device)
    rounds_kept = max(min(RECENT_ROUNDS, replay.capacity // (8 * settings.copies)), LONGEST_WALK)
    walks = RecentWalks(replay.contents(), settings.copies * rounds_kept, device)
    plan_from = math.ceil(PLANNING_STARTS * rounds) if settings.episode_risk else math.inf
    # The plan takes no walks, so a long horizon needs a backup for each of its steps, many times.
    plan_every = 1 if (settings.horizon or 0) >= LONG_HORIZON else PLAN_EVERY
    keep_at = {math.ceil(share * rounds) for share in kept_shares(settings.copies)}
    planning, networks, losses = None, {}, dict[str, Tensor]()
    for done in range(1, rounds + 1):
        progress = (done - 1) / rounds
        if done == plan_from:
            spaces = collector.observed, collector.action_space
            planning = PlanLearner(agent, spaces, settings, replay)
        epsilon = final_epsilon.clamp(min=1 - progress / EXPLORATION_SHARE)
        actions, strayed = _act(agent, planning, collector.observations.to(device), epsilon)
        check_finite({"actor's output": actions}, collector.steps)
        transitions, ended = collector.step(actions)
        replay.add(transitions)
        if agent.explores_greedily:
            walks.add(transitions, ended, strayed)
        for _ in range(settings.updates):
            losses |= agent.update(_sample(agent, replay, walks, settings.batch_size), progress)
        if planning:
            planning.explorer.observe(transitions, ended)
            for _ in range(settings.updates if (done - plan_from) % plan_every == 0 else 0):
                losses |= planning.update((done - plan_from) / (rounds + 1 - plan_from))
        reviewing = done % review_every == 0 and done + review_every // 2 <= rounds
        if reviewing or done % report_every == 0 or done == rounds:
            check_finite(losses, collector.steps)
            report(collector.steps, _metrics(agent, losses | {"epsilon": epsilon.mean()}))
        if reviewing:
            standardise_inputs(agent.networks, replay.contents().observation, keep_outputs=True)
            agent.critic.review(replay, settling=progress > SETTLING)
            if planning:
                planning.review(settling=progress > SETTLING)
        if done in keep_at:
            networks[collector.steps] = deepcopy(agent.served())
    endless = collector.ages[0] > max(rounds // 2, collector.longest_episode)
    if endless and settings.gamma == 1 and not settings.horizon:
        raise InvalidArgument(
            f"the learnt policy ended no episode in its last {collector.ages[0]} steps, and with "
            "--gamma 1 an endless return has no finite value. Use a discount such as "
            "--gamma 0.99, or a --horizon, or more --steps."
        )
    return Learnt(replay, networks, planning)


def _act(
    agent: Agent, planning: PlanLearner | None, observations: Tensor, epsilon: Tensor
) -> tuple[Tensor, Tensor]:
    """Each copy's action, and whether it is other than the agent's own."""
    own = agent.explore(observations)
    steered = planning.steer(observations, own) if planning else own
    random = torch.rand_like(epsilon) < epsilon
    each = random.view(-1, *[1] * (own.dim() - 1))
    actions = torch.where(each, agent.random_actions(len(own)), steered)
    return actions.cpu(), (actions != own).reshape(len(own), -1).any(1).cpu()


def _sample(agent: Agent, replay: Replay, walks: RecentWalks, rows: int) -> Transitions:
    # Walks are noisier than single steps, so only a long horizon gains by them.
    if agent.critic.horizon < LONG_HORIZON or len(walks.replay) == 0:
        return replay.sample(rows)
    parts = replay.sample(rows - rows // 4), walks.replay.sample(rows // 4)
    return Transitions(*map(torch.cat, zip(*parts, strict=True)))


def _final_epsilons(settings: Settings) -> Tensor:
    """The first copies end up greedy, so that the served policy's own failures are in the data."""
    shares = torch.linspace(0, 1, settings.copies) ** 3 if settings.copies > 1 else torch.ones(1)
    return (settings.epsilon * shares / shares.mean()).clamp(max=1)


def _warm_up(
    agent: Agent, collector: Collector, settings: Settings, device: torch.device
) -> Replay:
    """Act at random, to learn the scale of observations and returns."""
    history = [collector.step(agent.random_actions(settings.copies).cpu())]
    capacity = _capacity(settings, history[0][0])
    replay = Replay(capacity, history[0][0], device)
    # Whole episodes show the level of returns at every step, so wait a while for them.
    while collector.steps < capacity and (
        collector.steps < min(settings.warmup, settings.steps // 2)
        or (collector.episodes < settings.copies and collector.steps < settings.steps // 5)
    ):
        history.append(collector.step(agent.random_actions(settings.copies).cpu()))
    for transitions, _ in history:
        replay.add(transitions)
    standardise_inputs(agent.networks, replay.contents().observation, keep_outputs=False)
    walks = walks_to_end(history)
    walks = walks.select(torch.randperm(len(walks.reward))[:MAX_WALKS])
    agent.critic.start(Transitions(*(column.to(device) for column in walks)), replay)
    return replay


def _capacity(settings: Settings, like: Transitions) -> int:
    fitting = max(REPLAY_BYTES // sum(column[0].nbytes for column in like), settings.copies)
    return min(settings.replay_size or min(REPLAY_ROWS, fitting), settings.steps + settings.copies)


def _metrics(agent: Agent, tensors: dict[str, Tensor]) -> dict[str, float]:
    metrics = {name: tensor.item() for name, tensor in tensors.items()}
    offsets = agent.critic.online.support.offsets
    metrics["atom_range"] = (offsets[-1] - offsets[0]).item()
    return metrics
