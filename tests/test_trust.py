"""A folder or a server never chooses code to import. The user's own registry may."""

import sys
from pathlib import Path

import pytest
from benchmarks.processes import serving

from tailwise import Client, FailedPrecondition, load
from tailwise.recipes import Recipe, Wrapper
from tailwise.registry import Registry
from tailwise_training import make_env
from tests.production.bundles import TABLE, amended, register

EXTRA = """
import pathlib, gymnasium, tests.environments
pathlib.Path("ran").touch()
class Own(gymnasium.Wrapper): pass
"""
GAME = "TableGame-v0"
NAMING = {
    "id": (f"extra:{GAME}", Recipe()),
    "wrapper": (GAME, Recipe(wrappers=(Wrapper(name="extra:Own"),))),
    "dotted wrapper": (GAME, Recipe(wrappers=(Wrapper(name="extra.Own"),))),
    "function": ("extra:Own", Recipe(factory=True)),
}


def naming(environment, recipe):
    update = {"environment": environment, "recipe": recipe}
    return amended(TABLE, origin=TABLE.manifest.origin.model_copy(update=update))


@pytest.fixture
def evaluate(cli, monkeypatch):
    """In a working directory that holds extra.py."""
    Path("extra.py").write_text(EXTRA)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda *words: cli("evaluate", *words, "--no-log", "--episodes", 1, "--objective", "mean")
    sys.modules.pop("extra", None)


def test_neither_a_folder_nor_a_server_has_a_module_imported(evaluate):
    names = [way.replace(" ", "-") for way in NAMING]
    for name, way in zip(names, NAMING.values(), strict=True):
        naming(*way).write(Path("got", name, "1"))
    with serving(Path("got").absolute()) as server, Client(server.address) as client:
        for name in names:
            for words in [f"got/{name}"], [name, "--server", server.address]:
                result = evaluate(*words)
                assert (result.exit_code, "--env" in result.stderr) == (1, True)
            for policy in load(f"got/{name}"), client.policy(name):
                with pytest.raises(FailedPrecondition):
                    make_env(policy)
    assert not Path("ran").exists()


@pytest.mark.parametrize("way", ["id", "wrapper"])
def test_the_refusal_gives_a_flag_that_works(evaluate, way):
    naming(*NAMING[way]).write(Path("got"))
    assert evaluate("got", *evaluate("got").stderr.split()[-2:]).exit_code == 0


@pytest.mark.usefixtures("prepared")
@pytest.mark.parametrize("way", ["id", "wrapper"])
def test_a_version_in_the_users_registry_needs_no_flag(evaluate, way):
    register(Registry(), "own", naming(*NAMING[way]))
    assert evaluate("own/1").exit_code == 0
    assert Path("ran").exists()


def test_naming_an_installed_module_leaves_the_working_directory_off_the_path(evaluate):
    naming(GAME, Recipe()).write(Path("got"))
    assert evaluate("got", "--env", f"tests.environments:{GAME}").exit_code == 0
    assert str(Path.cwd()) not in sys.path
