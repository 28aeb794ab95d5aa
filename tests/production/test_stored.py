"""What the first release with a gate and a cache stored must open in every later one."""

import json
import shutil

import mlflow.pyfunc
from benchmarks.processes import ROOT

from tailwise.names import Reference
from tailwise.supervisor.cache import Cache
from tests.production.bundles import TABLE, register

STORED = ROOT / "tests" / "stored" / "records-1"


def test_evidence_scores_and_holders_of_format_1_open(registry, name, cli):
    tags = json.loads((STORED / "tags.json").read_text())
    for _ in range(3):
        register(registry, name, TABLE)
    for key, value in tags["model"].items():
        registry.client.set_registered_model_tag(name, key, value)
    for key, value in tags["version"].items():
        registry.client.set_model_version_tag(name, "3", key, value)
    listed = json.loads(cli("models", name, "--json").stdout)[0]
    stored = [json.loads(value) for key, value in tags["version"].items() if ".gate." in key]
    assert listed["evidence"] == sorted(stored, key=lambda evidence: evidence["time"])
    assert list(listed["scores"]) == ["mean", "cvar:0.1"]
    registry.client.set_registered_model_alias(name, "champion", "1")
    assert "is now version 2" in cli("rollback", name).stdout


def test_a_cache_entry_of_format_1_opens():
    entry = Cache(STORED, 2**20).entry("http://mlflow:5000", Reference.parse("table@champion"))
    assert (entry.read().version, entry.read().bundle) == ("3", TABLE)


def test_a_stored_pyfunc_opens(tmp_path):
    TABLE.write(tmp_path / "bundle")
    shutil.copy(STORED / "MLmodel", tmp_path / "bundle")
    model = mlflow.pyfunc.load_model(str(tmp_path / "bundle"))
    assert model.predict([[2, 0]], params={"objective": "cvar:0.5"})["score"].tolist() == [3]
