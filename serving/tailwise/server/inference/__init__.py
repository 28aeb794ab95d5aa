"""The Open Inference Protocol (KServe v2), as an adapter over the same core."""

SERVICE = "inference.GRPCInferenceService"
# As with gRPC's own health checks, these need no token, and are never refused.
PROBES = "ServerLive", "ServerReady"
