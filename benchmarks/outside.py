"""Gymnasium's own environments, with the options that the benchmarks use. Importing registers them.

At γ = 0.99, what follows these time limits carries under 1% of a return's weight.
"""

import gymnasium

for _name, _original, _steps, _options in (
    ("CappedCliff-v0", "CliffWalkingSlippery-v1", 500, {}),
    ("WindyLander-v0", "LunarLander-v3", 1000, {"enable_wind": True}),
    ("LongLake-v0", "FrozenLake8x8-v1", 1000, {}),
):
    _spec = gymnasium.spec(_original)
    gymnasium.register(
        _name, _spec.entry_point, max_episode_steps=_steps, kwargs=_spec.kwargs | _options
    )
