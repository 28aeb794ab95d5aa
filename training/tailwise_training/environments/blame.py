"""Errors that come from an environment's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import extract_tb

import gymnasium

from tailwise.errors import InvalidArgument, TailwiseError
from tailwise.redaction import without_secrets


@contextmanager
def blame(env_id: str) -> Iterator[None]:
    """Report an exception from the environment's own code, with the line that raised it."""
    try:
        yield
    except TailwiseError:
        raise
    except gymnasium.error.Error as error:
        raise InvalidArgument(without_secrets(f"environment {env_id}: {error}")) from error
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        raise TailwiseError(
            f"environment {env_id} raised {type(error).__name__}: {without_secrets(str(error))} "
            f"({frame.filename}, line {frame.lineno})"
        ) from error
