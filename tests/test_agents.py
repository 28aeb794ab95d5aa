"""The agents' parts."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from benchmarks.two_modes import mode_shares

from tailwise.spaces import Box
from tailwise_training.agents.actor import WIDTH, _recur
from tailwise_training.agents.encoder import Encoder, standardise_inputs
from tailwise_training.agents.optimiser import Lagging, Optimiser
from tailwise_training.agents.weighting import improving_weights, thinned
from tailwise_training.collector import Round
from tailwise_training.layers import linear
from tailwise_training.replay import Replay, Transitions
from tailwise_training.selection import latest_unbeaten
from tailwise_training.walks import RecentWalks, walks_to_end

ADVANTAGES = torch.tensor([[3.0, 1, 0, -5], [-1, -2, 0, -3], [0.001, 0, 0.003, -1]])
BOLTZMANN = torch.tensor([4.0, 4 / 3]).softmax(0).tolist()


@pytest.mark.parametrize(
    ("weighting", "best", "second"),
    [("argmax", 1, 0), ("linear", 0.75, 0.25), ("uniform", 0.5, 0.5), ("boltzmann", *BOLTZMANN)],
)
def test_weights_are_per_state_free_of_scale_and_only_for_improvements(weighting, best, second):
    wanted = torch.tensor([[best, second, 0, 0], [0, 0, 0, 0], [second, 0, best, 0.0]])
    torch.testing.assert_close(improving_weights(ADVANTAGES, weighting), wanted)


def test_thinning_keeps_each_actions_weight_on_average():
    torch.manual_seed(0)
    weights = improving_weights(ADVANTAGES, "linear").repeat(2000, 1)
    drawn, shares = thinned(torch.eye(4).expand(6000, 4, 4), weights, 3)
    found = (shares[..., None] * drawn).sum(1)
    torch.testing.assert_close(found.view(-1, 3, 4).mean(0), weights[:3], atol=0.01, rtol=0)
    assert (found[weights == 0] == 0).all()


def test_the_actor_fits_two_modes_and_keeps_out_of_the_gap():
    shares = mode_shares(seed=0)
    assert sum(shares) > 0.95
    assert min(shares) > 0.4


def test_the_actors_recurrent_step_is_a_grus():
    cell, inputs, memory = torch.nn.GRUCell(5, WIDTH), torch.randn(9, 5), torch.randn(9, WIDTH)
    weighed = (
        linear(inputs, cell.weight_ih, cell.bias_ih),
        linear(memory, cell.weight_hh, cell.bias_hh),
    )
    torch.testing.assert_close(_recur(*weighed, memory), cell(inputs, memory))


def test_a_large_layer_gives_torchs_own_outputs_and_gradients():
    given = [
        torch.randn(shape, requires_grad=True) for shape in ((2, 192, 128), (201, 128), (201,))
    ]
    ours, theirs = linear(*given), torch.nn.functional.linear(*given)
    gradients = (torch.autograd.grad(out.square().mean(), given) for out in (ours, theirs))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    torch.testing.assert_close(*gradients)


def test_the_optimiser_is_torchs_adam():
    ours = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.Flatten(), torch.nn.Linear(12, 1))
    theirs, inputs = deepcopy(ours), torch.randn(8, 2, 3, 3).to(memory_format=torch.channels_last)
    own, adam = Optimiser(ours, 0.01), torch.optim.Adam(theirs.parameters(), 0.01, (0.9, 0.99))
    for _ in range(5):
        own.step(ours(inputs).square().mean())
        adam.zero_grad()
        theirs(inputs).square().mean().backward()
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_lagging_copy_moves_by_its_rate():
    leader = torch.nn.Linear(3, 2).requires_grad_(False)
    lagging, before = Lagging(leader), leader.weight.clone()
    leader.weight += 1
    lagging.follow(0.005)
    assert lagging.network.weight.equal(before.lerp(leader.weight, 0.005))


def test_new_input_scales_leave_what_was_learnt_unchanged():
    torch.manual_seed(0)
    encoder = Encoder(Box(shape=(3,), low=(0,) * 3, high=(0,) * 3), 16)
    early = torch.randn(100, 3) * torch.tensor([1e6, 1e-3, 0])
    standardise_inputs([encoder], early, keep_outputs=False)
    before = encoder(early)
    standardise_inputs([encoder], 3 * early + torch.rand(100, 3) * early.std(0).roll(2), True)
    torch.testing.assert_close(encoder(early), before, atol=1e-3, rtol=0)
    assert encoder(torch.full((1, 3), 3e38)).isfinite().all()


def transitions(rewards, discounts=None):
    rewards = torch.tensor(rewards, dtype=torch.float32)
    discounts = rewards * 0 if discounts is None else torch.tensor(discounts)
    return Transitions(rewards[:, None], rewards.long(), rewards, discounts, rewards[:, None] + 1)


def test_replay_keeps_the_latest_whole_transitions():
    replay = Replay(5, transitions([0]), torch.device("cpu"))
    replay.add(transitions([1, 2, 3]))
    assert set(replay.sample(100).reward.tolist()) == {1, 2, 3}
    replay.add(transitions([4, 5, 6, 7]))
    batch = replay.sample(200)
    assert set(batch.reward.tolist()) == {3, 4, 5, 6, 7}
    assert (batch.next_observation[:, 0] == batch.action + 1).all()


def test_walks_stop_at_termination_at_truncation_and_at_the_present():
    steps = [(1, 0.5, False), (2, 0.0, True), (4, 0.5, False), (8, 0.5, True), (16, 0.5, False)]
    walks = walks_to_end([Round(transitions([r], [d]), torch.tensor([e])) for r, d, e in steps])
    rows = zip(
        walks.action, walks.reward, walks.discount, walks.next_observation[:, 0], strict=True
    )
    assert sorted(tuple(x.item() for x in row) for row in rows) == [
        (1, 2, 0, 3),
        (2, 2, 0, 3),
        (4, 8, 0.25, 9),
        (8, 8, 0.5, 9),
        (16, 16, 0.5, 17),
    ]


def test_a_recent_walk_may_start_with_a_random_action_but_never_runs_into_one():
    walks = RecentWalks(Replay(100, transitions([0]), torch.device("cpu")), 32)
    for step in range(32):
        walks.add(
            Round(transitions([step], [1.0]), torch.tensor([False])), torch.tensor([step == 3])
        )
    held = walks.replay.contents()
    earned = dict(zip(held.action.tolist(), held.reward.tolist(), strict=True))
    assert (earned[1], earned[2], earned[3]) == (1 + 2, 2, sum(range(3, 32)))


def test_the_last_network_gives_way_only_to_a_sure_and_sizeable_gain():
    rng = np.random.default_rng(0)
    sound, failing, luck = np.full(32, 99.0), np.tile([99.0, 70], 16), rng.normal(0, 9, (2, 32))
    assert latest_unbeaten([sound, failing, sound, failing]) == 2
    assert latest_unbeaten([sound, sound]) == 1
    assert latest_unbeaten([luck[0] + 2, luck[1]]) == 1
    assert latest_unbeaten([luck[0] + 0.1, luck[0]]) == 1
