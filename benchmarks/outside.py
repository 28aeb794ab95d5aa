"""Gymnasium's own environments, with the options that the benchmarks use."""

from dataclasses import replace

import gymnasium

for _spec in (
    replace(gymnasium.spec("CliffWalkingSlippery-v1"), id="CappedCliff-v0", max_episode_steps=500),
    replace(gymnasium.spec("LunarLander-v3"), id="WindyLander-v0", kwargs={"enable_wind": True}),
):
    gymnasium.register(
        _spec.id, _spec.entry_point, max_episode_steps=_spec.max_episode_steps, kwargs=_spec.kwargs
    )
