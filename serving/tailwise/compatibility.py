"""Whether one version can take another's place, with its callers none the wiser."""

from collections.abc import Iterator

from tailwise.bundle import Manifest
from tailwise.spaces import Box, Composite, Space


def differences(live: Manifest, candidate: Manifest) -> str:
    """What would break a caller of `live`, or nothing. The candidate may offer more."""
    return "; ".join(_differences(live, candidate))


def observed_form(space: Space) -> str:
    """An observation's bounds in a bundle are only the range that training saw."""
    if isinstance(space, Composite):
        parts = list(map(observed_form, space.parts))
        return repr(dict(zip(space.keys, parts, strict=True)) if space.keys else tuple(parts))
    return f"shape {space.shape}" if isinstance(space, Box) else repr(space)


def _differences(live: Manifest, candidate: Manifest) -> Iterator[str]:
    had, has = _terms(live), _terms(candidate)
    for term in had:
        if has[term] != had[term]:
            yield f"its {term} is {has[term]!s:.200}, not {had[term]!s:.200}"
    if lost := [name for name in live.objectives if name not in candidate.objectives]:
        yield f"it lacks the objectives {', '.join(lost)}"
    planned = candidate.episode_objectives
    if lost := [name for name in live.episode_objectives if name not in planned]:
        yield f"it cannot plan whole episodes for {', '.join(lost)}"


def _terms(manifest: Manifest) -> dict[str, object]:
    return {
        "observation space": observed_form(manifest.observation_space),
        "action space": repr(manifest.action_space),
        "list of wrappers": [each.model_dump() for each in manifest.origin.recipe.wrappers],
        "discount": manifest.discount,
        "horizon": manifest.horizon,
    }
