"""The random generators that an environment draws from, besides the one that `reset` seeds.

Copies that each hold `default_rng(42)` draw the same numbers, so a few episodes would pass for
many. No play can show that for sure, since rare events may be all that such a generator decides.
So the generators are looked for among what the environment refers to, and seeded like `np_random`.
"""

import dis
import gc
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

Generator = np.random.BitGenerator | np.random.RandomState | random.Random | torch.Generator

# The search follows this many references in a row, and so many from one object, such as a list.
DEEPEST, WIDEST = 12, 256
MOST_OBJECTS = 20_000


def held_by(layers: Iterable[object]) -> list[Generator]:
    """Those of an environment and its wrappers, nearest first, without the global ones."""
    level: list[object] = list(layers)
    # Their classes lead to class attributes, and to the variables of a module that methods name.
    classes = (kind for layer in level for kind in type(layer).__mro__[:-1])
    level += [part for kind in classes if _is_users(kind) for part in vars(kind).values()]
    met: dict[int, object] = {id(each): each for each in _global_generators()}
    found = []
    for _ in range(DEEPEST):
        new = {id(each): each for each in level if id(each) not in met}
        met |= new
        found += [each for each in new.values() if _can_be_seeded(each)]
        others = (each for each in new.values() if not _can_be_seeded(each))
        further = chain.from_iterable(map(_referents, others))
        level = list(islice(further, max(MOST_OBJECTS - len(met), 0)))
    return found  # type: ignore[return-value]


def reseed(generators: Sequence[Generator], seed: int) -> None:
    """Each gets a stream of its own, which is also apart from that of `np_random`."""
    words = np.random.SeedSequence(seed, spawn_key=[0]).generate_state(4 * len(generators))
    for generator, own in zip(generators, words.reshape(-1, 4), strict=True):
        if isinstance(generator, np.random.BitGenerator):
            generator.state = type(generator)(own).state
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(int(own[0]))
        elif isinstance(generator, random.Random):
            generator.seed(own.tobytes())
        else:
            generator.seed(own)


def restorers(generators: Iterable[Generator]) -> list[Callable[[], object]]:
    """For each, a function that puts its present state back."""
    return list(map(_restorer, generators))


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """The global generators of Python, NumPy and torch are afterwards as they were before."""
    python, numpy, *torchs = generators = _global_generators()
    undo = restorers(generators)
    try:
        python.seed(seed)
        numpy.seed(seed % 2**32)
        for generator in torchs:
            generator.manual_seed(seed % 2**64)
        yield
    finally:
        for restore in undo:
            restore()


def global_positions() -> list[object]:
    """For each global generator, a value that is equal wherever the next draws are."""
    numpy = np.random.get_bit_generator()  # type: ignore[attr-defined]
    state = numpy.state
    draws, numpy.state = numpy.random_raw(2).tobytes(), state
    return [random.getstate(), draws, torch.get_rng_state().numpy().tobytes()]


def _global_generators() -> list[Any]:
    # These modules' functions are the methods of one hidden instance.
    hidden = (draw.__self__ for draw in (random.random, np.random.normal))  # type: ignore[attr-defined]
    return [*hidden, torch.default_generator, *torch.cuda.default_generators]


def _restorer(generator: Generator) -> Callable[[], object]:
    if isinstance(generator, np.random.BitGenerator):
        return partial(setattr, generator, "state", generator.state)
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())  # type: ignore[arg-type]


def _can_be_seeded(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, np.random.RandomState):
        # Its `seed` takes no other. The search goes on to any other's bit generator.
        return "MT19937" in str(value)
    return issubclass(kind, Generator) and not issubclass(kind, random.SystemRandom)


def _is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in ("gymnasium", "typing")


def _referents(value: object) -> list[object]:
    if issubclass(type(value), type | ModuleType):
        return []
    if type(value) is FunctionType:
        named = [value.__globals__.get(name) for name in _global_names(value.__code__)]
        # As in `helpers.rng`.
        modules = [vars(each) for each in named if type(each) is ModuleType]
        within = (module.get(name) for module in modules for name in value.__code__.co_names)
        return [value.__closure__, value.__defaults__, *named, *within]
    return gc.get_referents(value)[:WIDEST]


@cache
def _global_names(code: CodeType) -> list[str]:
    """Not `co_names`, which would take `self.rng` for an unrelated `rng` of the user's script."""
    own = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*own, *chain.from_iterable(map(_global_names, inner))]
