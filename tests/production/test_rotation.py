"""Tokens and certificates are followed as their files change."""

import time
from datetime import UTC, datetime, timedelta
from itertools import count

import grpc
import pytest
import trustme
from benchmarks.processes import ROOT, eventually, serving

from tailwise import Client, InvalidArgument, TailwiseError
from tailwise.supervisor.ports import resolve
from tailwise.supervisor.security import Access
from tailwise.v1 import policy_pb2 as pb
from tailwise.v1.policy_pb2_grpc import PolicyServiceStub
from tests.production.traffic import Stream, status_of

TABLE = ROOT / "tests" / "stored" / "format-1"
FIRST, SECOND = "a-token-of-some-length", "another-for-rotation"
ONE = pb.ActRequest(observation=[0, 0])


class Secret:
    """As Kubernetes mounts one: each file is a link through `..data`, which is swapped whole."""

    def __init__(self, folder):
        self.folder, self._files, self._numbers = folder, {}, count()

    def update(self, **files):
        self._files |= files
        (fresh := self.folder / f"..{next(self._numbers)}").mkdir()
        for name, content in self._files.items():
            (fresh / name).write_bytes(content)
            if not (self.folder / name).is_symlink():
                (self.folder / name).symlink_to(f"..data/{name}")
        (link := self.folder / "..next").symlink_to(fresh)
        link.replace(self.folder / "..data")


def identity(authority, **options):
    issued = authority.issue_cert("127.0.0.1", **options)
    return {"cert": issued.cert_chain_pems[0].bytes(), "key": issued.private_key_pem.bytes()}


def channel(address, trusted, signer, token):
    own = identity(signer)
    secured = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(trusted.cert_pem.bytes(), own["key"], own["cert"]),
        grpc.access_token_call_credentials(token),
    )
    return grpc.secure_channel(address, secured, [("grpc.use_local_subchannel_pool", 1)])


def test_tokens_and_certificates_are_followed_and_an_expired_one_is_unhealthy(tmp_path):
    old, new, secret = trustme.CA(), trustme.CA(), Secret(tmp_path)
    secret.update(**identity(old), ca=old.cert_pem.bytes(), tokens=FIRST.encode())
    files = {
        "tls-cert": "cert",
        "tls-key": "key",
        "tls-client-ca": "ca",
        "auth-token-file": "tokens",
    }
    words = [f"--{flag}={tmp_path / file}" for flag, file in files.items()]

    def status(trusted, signer, token):
        with channel(server.address, trusted, signer, token) as opened:
            return status_of(PolicyServiceStub(opened).Act, ONE, timeout=10)

    def is_healthy():
        with Client(server.events("ready")[0]["health"]) as plain:
            try:
                plain.check_health()
            except TailwiseError:
                return False
        return True

    def update(**changes):
        before = len(server.events("credentials changed"))
        secret.update(**changes)
        eventually(lambda: len(server.events("credentials changed")) > before)

    with (
        serving(TABLE, *words, "--health-port", 0, "--metrics-port", 0) as server,
        channel(server.address, old, old, FIRST) as lasting,
    ):
        (stream := Stream(PolicyServiceStub(lasting))).ask(ONE)
        # All three are cut short, and the first token is gone.
        cut = {"cert": identity(new)["cert"][:300], "ca": b""}
        update(**cut, tokens=f"{SECOND}\n{FIRST[:5]}".encode())
        assert status_of(stream.ask, ONE) == "UNAUTHENTICATED"
        stream.close()
        assert [status(old, old, each) for each in (FIRST, FIRST[:5])] == ["UNAUTHENTICATED"] * 2
        assert (status(old, old, SECOND), status(old, new, SECOND)) == ("OK", "UNAVAILABLE")
        assert len(server.events("credentials refused")) == 3

        update(**identity(new), ca=new.cert_pem.bytes())
        assert status(new, new, SECOND) == "OK"
        assert {status(old, new, SECOND), status(new, old, SECOND)} == {"UNAVAILABLE"}
        assert is_healthy()

        end = int(time.time()) + 3
        update(**identity(new, not_after=datetime.fromtimestamp(end, UTC)))
        assert server.metric("certificate_expiry_timestamp_seconds") == end
        eventually(lambda: server.events("certificate expired"))
        assert not is_healthy()

        update(**identity(new), tokens=b"# Nobody.\n")
        assert is_healthy()
        server.workers()[0].kill()
        eventually(lambda: server.events("worker replaced"))
        assert status(new, new, SECOND) == "UNAUTHENTICATED"
    assert SECOND not in "".join(server.lines)


@pytest.mark.parametrize(("begins", "ends"), [(-2, -1), (1, 2)])
def test_it_does_not_start_with_a_certificate_that_is_out_of_date(tmp_path, begins, ends):
    first, last = (datetime.now(UTC) + timedelta(days) for days in (begins, ends))
    Secret(tmp_path).update(**identity(trustme.CA(), not_before=first, not_after=last))
    with pytest.raises(InvalidArgument, match="valid only from"):
        Access(resolve("127.0.0.1"), tmp_path / "cert", tmp_path / "key", None, None, False)
