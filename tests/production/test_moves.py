"""Moves of one alias that race each other or crash, on each kind of registry."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Barrier, get_ident

import pytest

from tailwise import FailedPrecondition
from tailwise.names import Reference
from tailwise.promotion import lock, moves, records
from tailwise.promotion.evidence import Findings, Terms
from tailwise.registry import Registry
from tests.production.bundles import TABLE, register

TERMS = Terms(
    objectives=("mean",),
    scope="auto",
    margin=0.1,
    max_forecast_error=0.2,
    episodes=100,
    max_episodes=100,
    seed=0,
    env_id=None,
    envs=1,
    max_steps=None,
)


@pytest.fixture
def sqlite(prepared, cli):
    return Registry()


def promote(registry, name, version):
    reference = Reference(name, None, str(version))
    return moves.promote(registry, reference, "champion", TERMS, lambda *_: Findings(), False)


def with_history(registry, name, versions, holders):
    for _ in range(versions):
        register(registry, name, TABLE)
    for version in holders:
        promote(registry, name, version)


def history(registry, name):
    return [*map(int, records.holders(registry, name, "champion"))]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "registry"])
def test_of_moves_from_one_holder_only_one_succeeds(request, name, monkeypatch, kind, size):
    registry = request.getfixturevalue(kind)
    with_history(registry, name, 4, [1, 2])
    point, together = registry.client.set_registered_model_alias, Barrier(3)
    holder, asked = moves._holder, set()

    def slowly(*arguments):
        time.sleep(0.2)
        point(*arguments)

    def in_step(*arguments):
        """Each has read the holder before any goes on."""
        found = holder(*arguments)
        if get_ident() not in asked:
            asked.add(get_ident())
            together.wait(60)
        return found

    monkeypatch.setattr(registry.client, "set_registered_model_alias", slowly)
    monkeypatch.setattr(moves, "_holder", in_step)
    monkeypatch.setattr(lock, "PAUSE_SECONDS", 0.2)
    for _ in range(size(1, 20)):
        asked.clear()
        before = history(registry, name)
        others = [version for version in range(1, 5) if version not in before[-2:]]
        tries = [partial(promote, registry, name, version) for version in others[:2]]
        back = partial(moves.roll_back, registry, name, "champion")
        tries.append(back if before[1:] else partial(promote, registry, name, others[2]))
        with ThreadPoolExecutor(3) as pool:
            results = [pool.submit(each) for each in tries]
        (won,) = (each.result() for each in results if not each.exception())
        assert sum("was moved while" in str(each.exception()) for each in results) == 2
        undone = won.evidence.outcome == "rolled back"
        assert history(registry, name) == (before[:-1] if undone else [*before, int(won.version)])
    assert not [key for key in registry.model(name).tags if key.startswith(lock.LOCK)]


def test_a_dead_promoters_lock_ends_and_a_stalled_one_moves_nothing(sqlite, monkeypatch):
    with_history(sqlite, "table", 3, [1])
    monkeypatch.setattr(lock, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    record, waited = records.record, []

    def stalled(*arguments):
        """To the other promoter, that is the same as dead."""
        monkeypatch.setattr(records, "record", record)
        began = time.monotonic()
        promote(sqlite, "table", 3)
        waited.append(time.monotonic() - began)

    monkeypatch.setattr(records, "record", stalled)
    with pytest.raises(FailedPrecondition, match="its alias was not moved"):
        promote(sqlite, "table", 2)
    assert waited[0] > 1.5
    assert history(sqlite, "table") == [1, 3]


@pytest.mark.parametrize("direction", ["on", "back"])
def test_a_crash_at_any_write_leaves_a_true_history(sqlite, monkeypatch, direction):
    # Going on, the last holder got the alias by hand.
    with_history(sqlite, "table", 4, [1, 2] if direction == "on" else [1, 2, 3])
    client, key = sqlite.client, f"{records.HOLDERS}champion"
    known = sqlite.model("table").tags[key]

    def crashing(write, left, *arguments):
        if next(left) == 0:
            raise SystemExit
        write(*arguments)

    for writes in count():
        client.set_registered_model_tag("table", key, known)
        client.set_registered_model_alias("table", "champion", "3")
        with monkeypatch.context() as patch:
            left = count(writes, -1)
            for call in "set_registered_model_tag", "set_registered_model_alias":
                patch.setattr(client, call, partial(crashing, getattr(client, call), left))
            try:
                if direction == "on":
                    promote(sqlite, "table", 4)
                else:
                    moves.roll_back(sqlite, "table", "champion")
            except SystemExit:
                after = [1, 2, 3, 4] if direction == "on" else [1, 2]
                assert history(sqlite, "table") in ([1, 2, 3], after)
            else:
                break
    assert writes > 1
