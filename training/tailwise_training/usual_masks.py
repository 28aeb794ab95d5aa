"""Learns which actions the environment allows in each state, for requests that bring no mask.

An action that was never allowed in a state was never learnt there, and may look the best.
"""

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tailwise.spaces import Space
from tailwise_training.agents.encoder import Encoder, standardise_inputs
from tailwise_training.agents.optimiser import Optimiser
from tailwise_training.layers import Linear
from tailwise_training.replay import Replay
from tailwise_training.settings import Settings

MOST_UPDATES, FEWEST_UPDATES = 2000, 200
RATE = 5e-3


class UsualMasks(nn.Module):
    def __init__(self, observations: Space, actions: int, hidden: int) -> None:
        super().__init__()
        self.logits = nn.Sequential(
            Encoder(observations, hidden),
            Linear(hidden, hidden),
            nn.ReLU(),
            Linear(hidden, actions),
        )

    def forward(self, observations: Tensor) -> tuple[Tensor]:
        return (self.logits(observations).sigmoid(),)


def learn_usual_masks(observations: Space, replay: Replay, settings: Settings) -> UsualMasks | None:
    held = replay.contents()
    if held.mask is None:
        return None
    network = UsualMasks(observations, held.mask.shape[1], settings.hidden).to(replay.device)
    standardise_inputs([network], held.observation, keep_outputs=False)
    optimiser = Optimiser(network, RATE)
    updates = min(max(settings.total_updates // 4, FEWEST_UPDATES), MOST_UPDATES)
    for update in range(updates):
        batch = replay.sample(settings.batch_size)
        assert batch.mask is not None
        logits = network.logits(batch.observation)
        optimiser.step(
            binary_cross_entropy_with_logits(logits, batch.mask.float()), update / updates
        )
    return network
