import numpy as np
import pytest

from tailwise import ChanceAbove, CVaR, InvalidArgument, Mean, MeanVariance, UpperCVaR, VaR
from tailwise.objectives import parse_objective


@pytest.mark.parametrize(
    ("text", "objective"),
    [
        ("mean", Mean()),
        (" Mean ", Mean()),
        ("cvar:0.1", CVaR(0.1)),
        ("CVaR: .1", CVaR(0.1)),
        ("cvar:10%", CVaR(0.1)),
        ("cvar:1", CVaR(1)),
        ("cvar:1e-3", CVaR(0.001)),
        ("cvar:worst = 0.95", CVaR(worst=0.95)),
        ("var:0.05", VaR(0.05)),
        ("value_at_risk:0.05", VaR(0.05)),
        ("mean_variance:0", MeanVariance(0)),
        ("upper-cvar:0.9", UpperCVaR(0.9)),
        ("chance-above:-30", ChanceAbove(-30)),
    ],
)
def test_text_is_read_as_typed_and_written_back(text, objective):
    assert parse_objective(text) == objective
    assert parse_objective(str(objective)) == objective


def test_kinds_at_one_level_differ():
    assert len({CVaR(0.1), CVaR(0.1), VaR(0.1), CVaR(0.2)}) == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: CVaR(0.95),
        lambda: VaR(0.95),
        lambda: parse_objective("cvar:0.95"),
        lambda: parse_objective("var:95%"),
    ],
)
def test_a_confidence_level_is_refused_with_both_readings(make):
    with pytest.raises(InvalidArgument, match=r"ambiguous.*var:0\.05 .*var:worst=0\.95 "):
        make()


@pytest.mark.parametrize("level", [0.9, np.float32(0.9), 0.999999])
def test_the_whole_doubtful_range_is_refused(level):
    with pytest.raises(InvalidArgument, match="ambiguous"):
        CVaR(level)


@pytest.mark.parametrize(
    "text",
    [
        *["", "median", "cvar", "cvar:", "mean:1", "cvar:0,1", "cvar:best=0.1", "chance-above:5%"],
        *["cvar:0", "cvar:5", "var:-0.1", "cvar:nan", "upper-cvar:1", "mean-variance:-1"],
        *["mean-variance:inf", "chance-above:inf"],
    ],
)
def test_bad_text_says_what_came_and_what_is_wanted(text):
    with pytest.raises(InvalidArgument, match=r"^objective.*got .*want "):
        parse_objective(text)
