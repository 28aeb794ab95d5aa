"""A restart never changes a model's terms, unless it is told which version's to accept."""

import re
import shutil
from types import SimpleNamespace

import pytest
from benchmarks.processes import serving

from tailwise import Client, InvalidArgument
from tailwise.promotion import records
from tailwise.spaces import Discrete
from tailwise.supervisor import registry_source
from tailwise.supervisor.cache import Cache
from tailwise.supervisor.follower import Follower
from tailwise.supervisor.slots import slots_for
from tailwise.supervisor.stage import Stage
from tailwise.supervisor.terms import Accepted, TermsChanged
from tests.production.bundles import TABLE, amended, register

OTHER, THIRD = (amended(TABLE, action_space=Discrete(n=3, start=start)) for start in (3, 6))


def started(source, cache, *accepted):
    """The version that a start settles on. It runs no process, and so tries no bundle."""
    registry_source._registry.cache_clear()
    (slot,), stage = slots_for([str(source)], [], [], Cache(cache, 2**30)), Stage(None)
    trial = SimpleNamespace(check=lambda release: None)
    Follower(slot, stage, None).begin(trial, list(map(Accepted.parse, accepted)))
    (leader,) = stage.lineup.leaders.values()
    return int(leader.version)


@pytest.fixture(params=["folder", "alias", "latest"])
def model(request, tmp_path, name):
    """`add` offers a next version. `start` takes the name of a cache, and accepted versions."""
    added = []
    if request.param == "folder":
        source = tmp_path / name

        def add(bundle):
            added.append(bundle)
            bundle.write(source / str(len(added)))

    else:
        registry = request.getfixturevalue("registry")
        source = f"models:/{name}" + "@champion" * (request.param == "alias")

        def add(bundle):
            added.append(str(register(registry, name, bundle)))
            records.advance(registry, name, "champion", added[-1])

    def start(cache, *versions):
        return started(source, tmp_path / cache, *(f"{name}/{each}" for each in versions))

    return SimpleNamespace(add=add, start=start, is_promoted=request.param == "alias")


def test_terms_change_only_to_those_of_the_version_named_with_or_without_a_cache(model, name):
    model.add(TABLE)
    assert model.start("kept") == 1
    model.add(OTHER)
    model.add(OTHER)
    assert model.start("kept") == model.start("kept") == 1

    if model.is_promoted:
        with pytest.raises(TermsChanged, match="its action space is") as refusal:
            model.start("new")
        choices = re.findall(r"--accept-terms (\S+)\.", str(refusal.value))
        assert choices == [f"{name}/3", f"{name}/1"]
    else:
        assert model.start("first ever") == 3
    assert model.start("cautious", 1) == 1

    assert model.start("kept", 2) == model.start("kept") == model.start("new", 2) == 3
    model.add(THIRD)
    assert model.start("kept", 2) == model.start("newer", 2) == 3


def test_a_refused_version_stays_refused_at_a_real_restart(tmp_path):
    TABLE.write(tmp_path / "table" / "1")
    assert started(tmp_path / "table", tmp_path / "cache") == 1
    OTHER.write(tmp_path / "table" / "2")
    with (
        serving(tmp_path / "table", "--cache-dir", tmp_path / "cache") as server,
        Client(server.address) as client,
    ):
        assert client.policy().act([0, 0]).action == 2
        assert "--accept-terms table/2" in server.events("version refused")[0]["error"]


@pytest.mark.parametrize("place", ["folder", "registry"])
def test_another_project_in_the_same_place_is_told_its_way_on_and_it_serves_once(
    place, name, tmp_path, request
):
    registry = place == "registry" and request.getfixturevalue("registry")
    source, cache = f"models:/{name}" if registry else tmp_path / name, tmp_path / "cache"

    def begin_anew(bundle):
        if registry:
            registry.client.delete_registered_model(name)
            register(registry, name, bundle)
        else:
            shutil.rmtree(source)
            bundle.write(source / "1")

    register(registry, name, TABLE) if registry else TABLE.write(source / "1")
    started(source, cache)
    begin_anew(OTHER)
    with pytest.raises(TermsChanged, match="another project") as refusal:
        started(source, cache, f"{name}/1")
    (accepted,) = re.findall(r"--accept-terms (\S+)\.", str(refusal.value))
    assert started(source, cache, accepted) == 1
    begin_anew(THIRD)
    with pytest.raises(TermsChanged):
        started(source, cache, accepted)


@pytest.mark.parametrize("text", ["stock", "stock@champion", "true", "stock/2:x"])
def test_only_a_version_can_be_accepted(text):
    with pytest.raises(InvalidArgument, match="want NAME/VERSION"):
        Accepted.parse(text)
