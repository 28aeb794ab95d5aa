"""Explains a library that is missing because the `train` extra is."""

from collections.abc import Iterator
from contextlib import contextmanager

from tailwise.errors import FailedPrecondition

_TRAINING_LIBRARIES = {
    *("gymnasium", "jinja2", "matplotlib", "onnx", "onnxscript", "ruamel", "scipy", "torch", "tqdm")
}


@contextmanager
def needing_training() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAINING_LIBRARIES:
            raise
        raise FailedPrecondition(
            f"this command needs {error.name}, which the `train` extra installs. "
            'In a checkout of Tailwise, run: pip install ".[train]"'
        ) from None
