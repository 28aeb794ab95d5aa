"""Can DPO's actor fit a target with two separate modes, and keep out of the gap?"""

import torch

from tailwise_training.agents.actor import WIDTH, QuantileActor
from tailwise_training.agents.optimiser import Optimiser

# Mirror images, so that the second dimension must read the sign of the first.
MODES = torch.tensor([[-0.6, 0.6], [0.6, -0.6]])
DEVIATION = 0.05
RADIUS = 0.25
UPDATES = 1000


def mode_shares(seed: int) -> list[float]:
    """The share of the fitted actor's samples within RADIUS of each mode."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    actor, context = QuantileActor(), torch.rand(1, WIDTH)
    optimiser = Optimiser(actor, 1e-3)
    weights = torch.full((1, 256), 1 / 256)
    for update in range(UPDATES):
        targets = MODES[torch.randint(2, (1, 256))] + DEVIATION * torch.randn(1, 256, 2)
        optimiser.step(actor.loss(context, targets, weights), update / UPDATES)
    with torch.no_grad():
        samples = actor(context, torch.rand(1, 20_000, 2))[0]
    return (torch.cdist(samples, MODES) < RADIUS).float().mean(0).tolist()
