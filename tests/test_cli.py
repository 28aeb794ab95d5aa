import json
import re
import subprocess
import sys

import numpy as np
import pytest

from tailwise import Distribution, InvalidArgument
from tailwise.cli.act import parse_numbers
from tailwise.cli.histogram import histogram


def test_help_lists_every_command_and_imports_nothing_heavy():
    script = (
        "import sys; from tailwise.cli import main; main(['--help'], standalone_mode=False);"
        "print(sys.modules.keys() & {'numpy', 'grpc', 'torch', 'mlflow', 'pydantic'})"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    listed = re.findall(r"^  ([a-z]+) ", output, re.M)
    assert (
        " ".join(listed) == "act describe evaluate health models promote rollback serve sweep train"
    )
    assert output.endswith("set()\n")


def test_act_prints_each_score_and_draws_the_distribution(cli, server):
    words = ["act", "table/2", "--observation", "0,0", "--objective", "mean-variance:0.1"]
    output = cli(*words, "--server", server.address).stdout
    assert output.startswith("table/2, for mean-variance:0.1: action 1\n")
    assert re.findall(r"^([> ]) +(\d) +(\S+) +\S+ +\S+$", output, re.M) == [
        (" ", "0", "1.0"),
        (">", "1", "1.6"),
        (" ", "2", "-17.5"),
    ]
    assert "(discount 1)" in output
    assert len(re.findall(r"50\.00% +█{40}", output)) == 2


def test_act_opens_a_folder_and_prints_json(cli, models):
    result = cli("act", models / "table", "--observation", "-3,0", "--mask", "1,true,0", "--json")
    decision = json.loads(result.stdout)
    assert (decision["action"], decision["score"], decision["discount"]) == (1, -1, 1)
    assert len(decision["alternatives"]) == 2
    assert "observation[0] is -3, and training saw only 0 to 9" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("act chair --observation 0,0", "served: dial, table"),
        ("act table --observation 0", "got 1 values, want 2"),
        ("act table --observation 0,0 --objective cvar:0.95", "cvar:worst=0.95"),
        ("act models/absent --observation 0", "No such file"),
        ("serve absent", "No such file"),
        ("serve models:/stock@champion", "there is no registry at"),
        ("serve models:/a/b/c", "want NAME, NAME@ALIAS or NAME/VERSION"),
        ("promote stock", "want a version too"),
    ],
)
def test_mistakes_are_explained_and_create_nothing(
    cli, server, monkeypatch, tmp_path, words, message
):
    monkeypatch.setenv("TAILWISE_SERVER", server.address)
    result = cli(*words.split())
    assert result.exit_code == 1
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["-1,2", "-1, 2", " -1 2 ", "[-1.  2.]", "(−1, 2e0)", "-1,2,"])
def test_numbers_are_read_as_people_paste_them(text):
    assert parse_numbers(text, "--observation") == [-1, 2]


@pytest.mark.parametrize("text", ["", "1,,2", "1,5;2,5", "1,5 2,5", "one"])
def test_doubtful_numbers_are_refused(text):
    with pytest.raises(InvalidArgument, match="--observation: got"):
        parse_numbers(text, "--observation")


@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e6), (0, 0), (0, 5)]
)
def test_a_drawing_accounts_for_all_the_mass(scale, shift):
    values = np.float32(shift + scale * np.linspace(-20, 20, 81))
    lines = histogram(Distribution(values, np.full(81, 1 / 81, np.float32)))
    shares = [float(re.search(r"([\d.]+)%", line)[1]) for line in lines]
    assert sum(shares) == pytest.approx(100, abs=0.1)
    assert len({line.partition("%")[0][:-7] for line in lines}) == len(lines) <= 20


def test_a_drawing_does_not_hide_a_rare_disaster():
    lines = histogram(Distribution(np.float32([-9000, 0, 10]), np.float32([1e-4, 0.5, 0.4999])))
    assert re.fullmatch(r" +under +0 +0\.010% mean -9000", lines[0])
