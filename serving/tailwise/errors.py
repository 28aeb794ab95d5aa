"""Errors that a user can act on. They are the same in-process and across the wire."""


class TailwiseError(Exception):
    """Its message names the cause and the fix. `code` is the name of its gRPC status."""

    code = "INTERNAL"


class InvalidArgument(TailwiseError, ValueError):
    code = "INVALID_ARGUMENT"


class NotFound(TailwiseError):
    code = "NOT_FOUND"


class ResourceExhausted(TailwiseError):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(TailwiseError):
    code = "UNAUTHENTICATED"


class FailedPrecondition(TailwiseError):
    code = "FAILED_PRECONDITION"


class Unavailable(TailwiseError):
    code = "UNAVAILABLE"


class DeadlineExceeded(TailwiseError):
    code = "DEADLINE_EXCEEDED"


class BadBundle(FailedPrecondition):
    pass
