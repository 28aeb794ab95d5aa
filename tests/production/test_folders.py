"""A served folder is followed."""

import shutil
import signal
import time

import pytest
from benchmarks.processes import eventually, serving

from tailwise import Client, NotFound
from tests.production.bundles import BAD, INVENTORY, PLANLESS, TABLE, amended, edited, put, shifted
from tests.production.traffic import Traffic

QUICK = "--poll-seconds", 0.05, "--metrics-port", 0


@pytest.fixture
def table(tmp_path):
    TABLE.write(tmp_path / "table" / "1")
    return tmp_path / "table"


def test_a_bad_bundle_never_goes_live_and_is_logged_and_counted(table):
    with serving(table, *QUICK) as server, Traffic(server.address) as traffic:
        for version, (write, _) in enumerate(BAD.values(), 2):
            put(write, table / str(version))
        eventually(lambda: len(server.events("version refused")) == len(BAD))
        errors = {
            int(event["version"]): event["error"] for event in server.events("version refused")
        }
        for version, (kind, (_, message)) in enumerate(BAD.items(), 2):
            assert message in errors[version], kind
        with Client(server.address) as client:
            assert [model.version for model in client.models()] == ["1"]
        shifted(TABLE, 100).write(table / "100")
        eventually(lambda: traffic.all_on(100))
        eventually(lambda: server.metric("reloads_total", outcome="live") == 1)
        assert server.metric("reloads_total", outcome="refused") == len(BAD)
        assert server.metric("source_refused") == len(BAD)
    assert {reply[3:] for reply in traffic.replies} == {("OK", "1", (5,)), ("OK", "100", (105,))}


def test_a_half_copied_folder_never_goes_live_and_the_whole_one_does(table):
    with serving(table.parent, *QUICK) as server, Traffic(server.address) as traffic:
        TABLE.write(table / "3.tmp")
        (table / "2").mkdir()
        pieces = [
            (name, piece)
            for name, content in reversed(shifted(TABLE, 2).files().items())
            for piece in (content[:200], content[200:])
        ]
        for count, (name, piece) in enumerate(pieces[:-1], 1):
            with (table / "2" / name).open("ab") as file:
                file.write(piece)
            eventually(lambda least=count: len(server.events("version refused")) >= least)
        assert {reply.version for reply in traffic.replies} == {"1"}
        with (table / "2" / pieces[-1][0]).open("ab") as file:
            file.write(pieces[-1][1])
        eventually(lambda: traffic.all_on(2))
        eventually(lambda: server.metric("source_refused") == 0)
        assert [event["model"] for event in server.events("version live")] == ["table"]
    assert set(traffic.statuses) == {"OK"}
    assert [event["folder"] for event in server.events("folder passed over")] == [
        str(table / "3.tmp")
    ]


def test_a_folder_may_gain_and_lose_versions_and_models_with_no_call_lost(table):
    with (
        serving(table.parent, *QUICK) as server,
        Traffic(server.address) as traffic,
        Client(server.address) as client,
    ):
        TABLE.write(table.parent / "another" / "1")
        shifted(TABLE, 2).write(table / "2")
        eventually(lambda: traffic.all_on(2) and len(client.models()) == 3)
        assert client.policy().describe().name == "table"
        shutil.rmtree(table / "2")
        eventually(lambda: traffic.all_on(1))
        with pytest.raises(NotFound):
            client.policy("table/2").act([0, 0])

        for name, content in shifted(TABLE, 7).files().items():
            (table / "1" / name).write_bytes(content)
        eventually(lambda: client.policy("table/1").act([0, 0]).score == 12)

        shutil.rmtree(table.parent)
        eventually(lambda: server.metric("source_up") == 0)
        assert set(traffic.statuses) == {"OK"}
        server.workers()[0].kill()
        eventually(lambda: server.events("worker replaced"))
        assert client.policy("table").act([0, 0]).score == 12


def test_a_version_that_loses_a_scope_is_refused_until_its_terms_are_accepted(tmp_path):
    INVENTORY.write(tmp_path / "stock" / "1")
    with serving(tmp_path, *QUICK) as server:
        PLANLESS.write(tmp_path / "stock" / "2")
        (refusal,) = eventually(lambda: server.events("version refused"))
        assert "cannot plan whole episodes for mean, cvar" in refusal["error"]
        assert "--accept-terms stock/2" in refusal["error"]
    put(BAD["corrupt"][0], tmp_path / "stock" / "3")
    words = *QUICK, "--accept-terms", "stock/2"
    with serving(tmp_path, *words) as server, Client(server.address) as client:
        assert client.policy("stock").act([0, 0]).version == "2"
        assert [event["version"] for event in server.events("version refused")] == ["3"]
        INVENTORY.write(tmp_path / "stock" / "4")
        eventually(lambda: server.events("version live"))
        shutil.rmtree(tmp_path / "stock" / "4")
        eventually(lambda: server.metric("source_refused") == 2)
        assert "callers of version 4" in server.events("version refused")[1]["error"]
        assert client.policy("stock").act([0, 0]).version == "4"


def test_a_stuck_worker_holds_up_no_other(table):
    with serving(table, "--workers", 2, *QUICK) as server:
        stuck = server.workers()[0]
        stuck.send_signal(signal.SIGSTOP)
        try:
            shifted(TABLE, 2).write(table / "2")
            eventually(lambda: server.events("version live"), 15)
        finally:
            stuck.send_signal(signal.SIGCONT)
        with Traffic(server.address, callers=12) as traffic:
            eventually(lambda: traffic.all_on(2))


def test_a_bundle_that_hangs_holds_up_no_call_and_its_crash_is_a_refusal(table):
    endless = """
        go = Constant<value = bool {1}>()
        new = Loop("", go, old) <
            body = forever (int64 i, bool on, float[] x) => (bool still, float[] y) {
                still = Identity(on) y = Identity(x)
            }
        >
    """
    with serving(table, *QUICK) as server, Traffic(server.address) as traffic:
        (worker,) = server.workers()
        edited(TABLE, "values", endless).write(table / "2")
        (trial,) = eventually(lambda: set(server.workers()) - {worker})
        eventually(lambda: trial.cpu_times().user > 1)
        stuck = time.monotonic()
        eventually(lambda: traffic.replies[-1].sent > stuck)
        trial.kill()
        (refusal,) = eventually(lambda: server.events("version refused"))
        assert "crashed" in refusal["error"]
    assert {reply[3:5] for reply in traffic.replies} == {("OK", "1")}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        BAD["NaN away from its examples"],
        (amended(TABLE, discount=0.5).write, "both called table/1"),
    ],
)
def test_it_does_not_start_without_one_good_version_of_each_model(
    table, tmp_path, command, write, message
):
    write(tmp_path / "more" / "table" / "1")
    result = command("serve", table, tmp_path / "more", "--port", 0)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
