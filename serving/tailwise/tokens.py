"""The token that carries an episode from one request to the next, so that no server need."""

import math
import struct
import zlib
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from tailwise.decisions import EpisodeStep, Progress
from tailwise.errors import InvalidArgument
from tailwise.inputs import LARGEST_REWARD, checked_episode, each_row
from tailwise.objectives import KINDS, Objective
from tailwise.planning import check_for_episodes, given_target, next_target
from tailwise.units import ENVIRONMENT_BYTES, Units

FORMAT = 3
# The same, for an episode that a server has given to its canary.
CANARY_FORMAT = 4
# After a byte for the format come the Units of the version that began the episode.
_UNITS = struct.Struct(f"<{ENVIRONMENT_BYTES}sd")
# Then the model's name, hashed; its discount and horizon; the objective; the Standing's numbers.
_FIELDS = struct.Struct("<8sdIBdQddd")
# Formats 1 and 2 are the same two, with no Units.
_SIZES = dict.fromkeys((1, 2), 1 + _FIELDS.size)
_SIZES |= dict.fromkeys((FORMAT, CANARY_FORMAT), 1 + _UNITS.size + _FIELDS.size)
_CANARY_FORMATS = bytes([2]), bytes([CANARY_FORMAT])
_CHECKSUM_BYTES = 4
_RESTART = "Send the token of the previous response, or start a new episode."
_DAMAGED = f"episode.token: it is damaged. {_RESTART}"


class Standing(NamedTuple):
    """Where an episode stands as a step is decided. The first may have no target yet."""

    step: int = 0
    earned: float = 0.0
    weight: float = 1.0
    target: float | None = None
    # Packed, as the token had them. They are the model's own where it had none.
    units: bytes = b""

    def with_target(self, first: float) -> "Standing":
        """One that it has keeps its own double precision."""
        return self if self.target is not None else Standing(target=first)


class Tokens:
    """A token holds nothing of one version's networks, so every version of a model reads it."""

    def __init__(self, name: str, discount: float, horizon: int | None, units: Units) -> None:
        self._name, self._discount, self._horizon = name, discount, horizon
        self._units, self._packed_units = units, _UNITS.pack(*units)
        self._model = blake2b(name.encode(errors="surrogateescape"), digest_size=8).digest()

    def issue(self, objective: Objective, standing: Standing) -> Progress:
        fields = _FIELDS.pack(
            self._model,
            self._discount,
            self._horizon or 0,
            KINDS.index(type(objective)),
            objective.level,
            *standing[:-1],
        )
        body = bytes([FORMAT]) + (standing.units or self._packed_units) + fields
        return Progress(body + _checksum(body), standing.earned, standing.weight, standing.step)

    def advance(self, objective: Objective, episode: EpisodeStep) -> Standing:
        check_for_episodes(objective)
        token, reward = checked_episode(episode)
        if not token:
            if reward is not None:
                raise InvalidArgument(
                    "episode: got a reward with no token. The first step takes neither, and every "
                    "later one takes both."
                )
            return Standing(target=given_target(objective))
        step, earned, weight, target, units = self._read(token, objective)
        if reward is None:
            raise InvalidArgument("episode.reward: got none, want what the previous action earned")
        if step + 1 == self._horizon:
            raise InvalidArgument(
                f"episode: it has taken all {self._horizon} steps of the model's horizon. "
                "Start a new episode."
            )
        earned, weight = earned + weight * reward, weight * self._discount
        target = next_target(target, reward, self._discount, weight)
        return Standing(step + 1, earned, weight, target, units)

    def advance_all(
        self, objectives: Sequence[Objective], episodes: Sequence[EpisodeStep]
    ) -> list[Standing]:
        return each_row("episodes", map(self.advance, objectives, episodes))

    def _read(self, token: bytes, objective: Objective) -> tuple[int, float, float, float, bytes]:
        body, checksum = token[:-_CHECKSUM_BYTES], token[-_CHECKSUM_BYTES:]
        if len(body) != _SIZES.get(token[0]) or checksum != _checksum(body):
            raise InvalidArgument(_DAMAGED)
        units, fields = body[1 : -_FIELDS.size], body[-_FIELDS.size :]
        model, discount, horizon, kind, level, step, *numbers = _FIELDS.unpack(fields)
        earned, weight, target = numbers
        # Anyone can compute a checksum, so the contents are checked as well.
        if not (
            kind < len(KINDS)
            and step < (horizon or 2**63)
            and 0 <= weight <= 1
            and abs(earned) <= 2**64 * LARGEST_REWARD
            and math.isfinite(target)
        ):
            raise InvalidArgument(_DAMAGED)
        if model != self._model:
            raise InvalidArgument(f"episode.token: it is not from {self._name}. {_RESTART}")
        if (discount, horizon) != (self._discount, self._horizon or 0):
            raise InvalidArgument(
                f"episode.token: its episode has discount {discount:g} and horizon "
                f"{horizon or 'none'}, and this version of {self._name} has {self._discount:g} and "
                f"{self._horizon or 'none'}. Finish it on its own version, or start a new episode."
            )
        if units and units != self._packed_units:
            self._check_units(Units(*_UNITS.unpack(units)))
        if KINDS[kind] is not type(objective) or level != objective.level:
            raise InvalidArgument(
                f"episode.token: its episode began with {KINDS[kind].explicit(level)}, and this "
                f"step asks for {objective}. Send the same objective at every step."
            )
        return step, earned, weight, target, units

    def _check_units(self, theirs: Units) -> None:
        if not 0 <= theirs.scale < math.inf:
            raise InvalidArgument(_DAMAGED)
        if theirs.differ_from(self._units):
            raise InvalidArgument(
                f"episode.token: its episode has returns of a size near {theirs.scale:.3g}, and "
                f"this version of {self._name} was trained in other units, near "
                f"{self._units.scale:.3g}. Finish it on its own version, or start a new episode."
            )


def for_canary(token: bytes) -> bytes:
    body = bytes([CANARY_FORMAT]) + token[1:-_CHECKSUM_BYTES]
    return body + _checksum(body)


def is_for_canary(token: bytes) -> bool:
    return token[:1] in _CANARY_FORMATS


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")
