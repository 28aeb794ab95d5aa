"""A Dict's parts are found by their labels, through every interface."""

import json
import shutil
from collections import namedtuple

import mlflow.pyfunc
import numpy as np
import pandas
import pyarrow
import pytest
import tritonclient.grpc as triton
from benchmarks.processes import ROOT
from tritonclient.utils import InferenceServerException

from tailwise import InvalidArgument
from tailwise.observations import many_observations, one_observation
from tailwise.spaces import Box, Composite, Discrete
from tests.production.bundles import TABLE, amended

AMOUNT = Box(shape=(1,), low=(0,), high=(9,))
# The best score is 5 more than the demand. Every table below has the stock first.
SHOP = Composite(parts=(AMOUNT, AMOUNT), keys=("demand", "stock"))
COLUMNS = {"stock": [1, 8], "demand": [7, 2]}
FRAME = pandas.DataFrame(COLUMNS, index=[30, 10])
Row = namedtuple("Row", COLUMNS)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    amended(TABLE, observation_space=SHOP).write(folder / "shop" / "1")
    shutil.copy(ROOT / "tests/stored/records-1/MLmodel", folder / "shop" / "1")
    return folder


TABLES = {
    "frame": FRAME,
    "series by key": dict(FRAME.items()),
    "list of series": [row for _, row in FRAME.iterrows()],
    "named tuples": list(FRAME.itertuples(index=False)),
    "named tuple of columns": Row(*COLUMNS.values()),
    "records": FRAME.to_records(index=False),
    "arrow": pyarrow.table(COLUMNS),
    "cells of arrays": FRAME.map(lambda cell: np.float32([cell])),
    "no labels": pandas.DataFrame([[7, 1], [2, 8]]),
}
ROWS = {
    "series": FRAME.iloc[0],
    "frame of one row": FRAME.iloc[:1],
    "named tuple": Row(1, 7),
    "record": FRAME.to_records(index=False)[0],
    "no labels": pandas.Series([7, 1]),
}


@pytest.mark.parametrize("table", TABLES)
def test_a_batch_is_read_by_name(open_policy, table):
    assert open_policy("shop").act_batch(TABLES[table]).scores.tolist() == [12, 7]


@pytest.mark.parametrize("row", ROWS)
def test_one_observation_is_read_by_name(open_policy, row):
    assert open_policy("shop").act(ROWS[row]).score == 12


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.rename(columns={"stock": "stok"}), r"got keys \['stok', 'demand'\], want a dict"),
        (FRAME.assign(day=1), "got keys .*'day'"),
        (FRAME[["demand"]], r"got keys \['demand'\]"),
        (FRAME[["stock", "demand", "stock"]], "want each one once"),
        (pandas.DataFrame([[7, 1]], columns=[1, 0]), r"got keys \['1', '0'\]"),
        ({"stock": FRAME["stock"], "demand": FRAME["demand"].sort_index()}, "different labels"),
    ],
)
def test_doubtful_labels_are_refused(open_policy, table, message):
    with pytest.raises(InvalidArgument, match=message):
        open_policy("shop").act_batch(table)


def test_one_observation_takes_neither_an_unknown_label_nor_many_rows(open_policy):
    with pytest.raises(InvalidArgument, match="got keys"):
        open_policy("shop").act(pandas.Series({"stok": 1, "demand": 7}))
    with pytest.raises(InvalidArgument, match="a table of 2 rows, want one"):
        open_policy("shop").act(FRAME)


def test_labels_are_read_at_any_depth():
    space = Composite(parts=(Discrete(n=3), SHOP), keys=("day", "shop"))
    assert one_observation({"shop": FRAME.iloc[0], "day": 2}, space).tolist() == [[2, 7, 1]]
    nested = pandas.DataFrame({"shop": FRAME.to_dict("records"), "day": [2, 0]})
    for given in nested, {"shop": FRAME, "day": [2, 0]}:
        assert many_observations(given, space).tolist() == [[2, 7, 1], [0, 2, 8]]


def test_the_command_line_and_open_inference_read_by_name(cli, server):
    words = "act", "shop", "--server", server.address, "--json", "--observation"
    assert json.loads(cli(*words, '{"stock": 1, "demand": 7}').stdout)["score"] == 12

    def scores(**columns):
        tensors = [triton.InferInput(name, [2], "FP32") for name in columns]
        for tensor, column in zip(tensors, columns.values(), strict=True):
            tensor.set_data_from_numpy(np.float32(column))
        with triton.InferenceServerClient(server.address) as client:
            return client.infer("shop", tensors).as_numpy("scores").tolist()

    assert scores(**COLUMNS) == [12, 7]
    for wrong in {"stok": [1, 8], "demand": [7, 2]}, {"stock": [1, 8]}:
        with pytest.raises(InferenceServerException, match="or each of demand, stock"):
            scores(**wrong)


def test_pyfunc_reads_by_name_and_refuses_a_misspelt_parameter(models):
    model = mlflow.pyfunc.load_model(str(models / "shop" / "1"))
    assert model.predict(FRAME)["score"].to_dict() == {30: 12, 10: 7}
    assert model.predict(FRAME, {"objective": "cvar:0.1"})["score"].tolist() == [8, 3]
    with pytest.raises(InvalidArgument, match="got keys"):
        model.predict(FRAME.rename(columns={"stock": 0}))
    with pytest.raises(InvalidArgument, match="got 'objetive', want objective or step"):
        model.predict(FRAME, params={"objetive": "cvar:0.1"})
