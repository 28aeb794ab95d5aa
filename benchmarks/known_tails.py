"""How well can each representation fit a distribution that is known, with no backup in the way?"""

import numpy as np
import torch
from scipy import stats

from benchmarks.report import Measured
from tailwise import CVaR, Distribution
from tailwise.decisions import Doubles
from tailwise_training.agents.assembly import REPRESENTATIONS
from tailwise_training.agents.optimiser import Optimiser
from tailwise_training.distributions.atoms import Atoms
from tailwise_training.distributions.level import Level
from tailwise_training.distributions.support import UNBOUNDED, Extent, Returns
from tailwise_training.kinds import SETTINGS
from tailwise_training.settings import CriticName

POINTS, DRAWS, WIDTH, UPDATES = 20_000, 1000, 32, 1000
# A grid needs a high rate to empty its far atoms so soon. That rate would jolt quantiles.
GRID_RATE, QUANTILE_RATE = 0.02, 0.005
# A distribution is given as its quantiles at these shares.
SHARES = (np.arange(POINTS) + 0.5) / POINTS
DISASTER_CHANCES = 0.001, 0.002, 0.003, 0.005, 0.007, 0.01, 0.015, 0.02


def with_disaster(chance: float) -> Doubles:
    return np.where(chance > SHARES, -100, stats.norm.ppf(SHARES))


def fit(name: CriticName, known: list[Doubles], seed: int) -> list[Distribution]:
    """One head learns them all from random samples, as states of one task."""
    torch.manual_seed(seed)
    truths, atoms = torch.tensor(np.array(known)).float(), SETTINGS[name].model_validate({}).atoms
    features = torch.randn(len(known), WIDTH).relu()
    returns = Returns(features, truths, torch.ones_like(truths))
    support = Extent.measure(Level.flat(truths.device), returns).place(atoms, UNBOUNDED)
    level, masses = support.level.constant, torch.full((len(known), DRAWS), 1 / DRAWS)
    head = REPRESENTATIONS[name](WIDTH, atoms)
    optimiser = Optimiser(head, GRID_RATE if name == "c51" else QUANTILE_RATE)
    for update in range(UPDATES):
        drawn = truths[:, torch.randint(POINTS, (DRAWS,)).sort().values] - level
        target = head.target(Atoms(drawn, masses), support)
        optimiser.step(head.loss(features, target), update / UPDATES)
    with torch.no_grad():
        values, probabilities = torch.broadcast_tensors(*head(features, support))
    return list(map(Distribution, values.numpy() + level, probabilities.numpy()))


def disasters(name: CriticName, seed: int) -> Measured:
    known, tail = list(map(with_disaster, DISASTER_CHANCES)), CVaR(0.05)
    pairs = zip(fit(name, known, seed), known, strict=True)
    ratios = [learnt.score(tail) / tail.score(truth, np.ones(POINTS)) for learnt, truth in pairs]
    yield "a known disaster's CVaR, fitted over exact: least", min(ratios), {}
    yield "a known disaster's CVaR, fitted over exact: most", max(ratios), {}
