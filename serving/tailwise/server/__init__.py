"""One worker of the gRPC server. It decodes, calls a policy, and encodes."""
