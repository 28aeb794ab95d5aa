"""The certificate that new connections get. It may be replaced while the server listens."""

from typing import Any

import grpc

from tailwise.server.settings import Security


class Certificates:
    def __init__(self, security: Security) -> None:
        self.security = security

    def credentials(self) -> grpc.ServerCredentials:
        """For one port, since gRPC asks each port's own for what is new."""
        given = self.security
        if given.identity is None:
            return grpc.insecure_server_credentials()

        def changed() -> Any:
            """gRPC calls this before each handshake. None keeps what it has."""
            nonlocal given
            before, given = given, self.security
            return None if given is before else _configuration(given)

        mutual = given.client_authority is not None
        return grpc.dynamic_ssl_server_credentials(_configuration(given), changed, mutual)


def _configuration(security: Security) -> grpc.ServerCertificateConfiguration:
    assert security.identity is not None
    return grpc.ssl_server_certificate_configuration([security.identity], security.client_authority)
