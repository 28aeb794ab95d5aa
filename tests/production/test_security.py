"""TLS, mutual TLS and bearer tokens, in the server, the client and the command line."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from benchmarks.processes import ROOT, serving
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from tailwise import Client, InvalidArgument, Unauthenticated, Unavailable, load
from tailwise.errors import BadBundle
from tailwise.redaction import without_secrets
from tailwise.remote import channel
from tailwise.supervisor.ports import resolve
from tailwise.supervisor.security import Access
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub
from tests.production.bundles import TABLE as TABLE_BUNDLE
from tests.production.bundles import amended, with_outside_weights
from tests.production.traffic import Stream, connect, status_of

TABLE = ROOT / "tests" / "stored" / "format-1"
TOKEN, NEXT_TOKEN = "a-token-of-some-length", "another-for-rotation"
ACT = "act", "--observation", "0,0", "--json", "--server"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("pem"), trustme.CA(), trustme.CA()
    blobs = {"ca": ours.cert_pem, "other_ca": theirs.cert_pem}
    for name, authority in ("server", ours), ("client", ours), ("stranger", theirs):
        issued = authority.issue_cert("127.0.0.1")
        blobs |= {name: issued.cert_chain_pems[0], f"{name}_key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / f"{name}.pem")
    return SimpleNamespace(**{name: folder / f"{name}.pem" for name in blobs})


def score(address, **options):
    with Client(address, timeout=5, **options) as client:
        return client.policy().act([0, 0]).score


def test_a_bearer_token_is_needed_for_all_but_health_and_reaches_no_log(cli, tmp_path, monkeypatch):
    tokens = tmp_path / "tokens"
    tokens.write_bytes(f"\ufeff# Both work.\r\n{TOKEN} \r\n\r\n{NEXT_TOKEN}".encode())
    with serving(TABLE, "--auth-token-file", tokens, "--metrics-port", 0) as server:
        assert [score(server.address, auth_token=t) for t in (TOKEN, NEXT_TOKEN + "\n")] == [5, 5]
        for wrong in None, TOKEN[:-1], TOKEN + "x":
            with pytest.raises(Unauthenticated, match="missing or wrong"):
                score(server.address, auth_token=wrong)
        with connect(server.address) as opened:
            stream = Stream(PolicyServiceStub(opened))
            listing = iter([ServerReflectionRequest(list_services="")])
            reflected = ServerReflectionStub(opened).ServerReflectionInfo(listing)
            assert status_of(stream.ask, pb.ActRequest()) == "UNAUTHENTICATED"
            assert status_of(next, reflected) == "UNAUTHENTICATED"
            stream.close()
        assert cli("health", "--server", server.address).stdout == "SERVING\n"
        assert "TAILWISE_AUTH_TOKEN" in cli(*ACT, server.address).stderr
        assert (
            json.loads(cli(*ACT, server.address, "--auth-token-file", tokens).stdout)["score"] == 5
        )
        monkeypatch.setenv("TAILWISE_AUTH_TOKEN", TOKEN)
        assert cli("describe", "--server", server.address).exit_code == 0
        assert server.metric("calls_total", status="UNAUTHENTICATED") == 6
        shown = server.scrape() + "".join(" ".join(each.cmdline()) for each in server.workers())
    assert TOKEN[:-1] not in shown + "".join(server.lines)
    assert cli("health", "--server", server.address).exit_code == 1


def test_tls_needs_the_right_authority_and_health_has_a_plain_port(pem, cli):
    words = "--tls-cert", pem.server, "--tls-key", pem.server_key, "--health-port", 0
    with serving(TABLE, *words) as server:
        assert score(server.address, ca=pem.ca) == 5
        for options in {}, {"ca": pem.other_ca}:
            with pytest.raises(Unavailable, match="agree on TLS"):
                score(server.address, **options)
        plain = server.events("ready")[0]["health"]
        assert cli("health", "--server", plain).exit_code == 0
        with connect(plain) as opened:
            assert status_of(PolicyServiceStub(opened).Act, pb.ActRequest()) == "UNIMPLEMENTED"


def test_mutual_tls_lets_in_only_the_authoritys_clients(pem, cli):
    words = "--tls-cert", pem.server, "--tls-key", pem.server_key, "--tls-client-ca", pem.ca
    with serving(TABLE, *words, "--workers", 2) as server:
        assert score(server.address, ca=pem.ca, cert=pem.client, key=pem.client_key) == 5
        for options in {}, {"cert": pem.stranger, "key": pem.stranger_key}:
            with pytest.raises(Unavailable):
                score(server.address, ca=pem.ca, **options)
        own = (
            "--tls-ca",
            pem.ca,
            "--tls-client-cert",
            pem.client,
            "--tls-client-key",
            pem.client_key,
        )
        assert json.loads(cli(*ACT, server.address, *own).stdout)["score"] == 5


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_listening_beyond_loopback_needs_authentication_or_no_auth(host, pem, monkeypatch):
    hosts, identity = resolve(host), (pem.server, pem.server_key)
    for given in (None, None), identity:
        with pytest.raises(InvalidArgument, match="--no-auth"):
            Access(hosts, *given, None, None, False)
    assert Access(hosts, None, None, None, None, True).security.tokens is None
    assert Access(hosts, *identity, pem.ca, None, False).security.client_authority
    monkeypatch.setenv("TAILWISE_AUTH_TOKEN", TOKEN)
    assert Access(hosts, None, None, None, None, False).security.tokens == (TOKEN,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--host 0.0.0.0", "anyone who can reach 0.0.0.0"),
        ("--tls-cert {server}", "go together"),
        ("--tls-cert {server} --tls-key {client_key}", "not a certificate and its key"),
        ("--tls-client-ca {ca}", "needs the server's own"),
        (
            "--tls-cert {server} --tls-key {server_key} --tls-client-ca {server_key}",
            "no certificate",
        ),
        ("--auth-token-file empty", "want a token"),
        ("--auth-token-file hunter2", "cannot read the token file: No such file"),
        ("--auth-token-file token --no-auth", "Drop one"),
        ("--canary stock@next", "with a share such as 10%"),
        ("--canary stock@next=10", "with a share such as 10%"),
        ("--shadow stock/2", "want NAME@ALIAS"),
        ("--shadow stock@next", "stock is not among the models served"),
    ],
)
def test_a_mistaken_setting_is_explained(command, tmp_path, pem, words, message):
    (tmp_path / "empty").write_text("# none\n")
    (tmp_path / "token").write_text(TOKEN)
    result = command("serve", TABLE, "--port", 0, *words.format_map(vars(pem)).split())
    assert (result.returncode, result.stderr[:6]) == (1, "Error:")
    assert message in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("address", "options", "secure"),
    [
        ("policies.test:443", {"auth_token": TOKEN}, True),
        ("localhost.test:1", {"auth_token": TOKEN}, True),
        ("policies.test:443", {"auth_token": TOKEN, "tls": False}, False),
        ("policies.test:443", {}, False),
        ("[::1]:1", {"auth_token": TOKEN}, False),
        ("localhost:1", {"tls": True}, True),
    ],
)
def test_a_token_leaves_the_machine_in_the_clear_only_when_asked(
    address, options, secure, monkeypatch
):
    chosen = []
    for kind in "secure", "insecure":
        monkeypatch.setattr(channel.grpc, f"{kind}_channel", lambda *_, k=kind: chosen.append(k))
    channel.open_channel(address, "auth_token" in options, options.get("tls"), None, None, None)
    assert chosen == ["secure" if secure else "insecure"]


def test_names_in_a_bundle_never_become_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_outside_weights(tmp_path / "weights").write(Path("outside"))
    with pytest.raises(BadBundle, match="onnxruntime cannot load"):
        load("outside")
    checksums = TABLE_BUNDLE.manifest.checksums | {"../absent": "sha256:0"}
    amended(TABLE_BUNDLE, checksums=checksums).write(Path("listed"))
    assert load("listed").act([0, 0]).score == 5


@pytest.mark.parametrize(
    "uri",
    [
        "https://me:hunter2@host/a",
        "postgresql://me:hun/ter2@x@host/db",
        "mssql://host/db?user=me&password=hunter2",
        "https://host/file?X-Amz-Signature=hunter2&b=1",
    ],
)
def test_credentials_are_taken_out_of_a_uri(uri):
    said = json.loads(without_secrets(json.dumps({"error": f'no "{uri}" here'})))["error"]
    assert "ter2" not in said
    assert "host" in said
