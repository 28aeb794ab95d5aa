"""The gRPC server. It decodes, calls a policy, and encodes."""
