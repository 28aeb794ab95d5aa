"""Explains a library that is missing because an extra is."""

from collections.abc import Iterator
from contextlib import contextmanager

from tailwise.errors import FailedPrecondition

_TRAINING = "filelock gymnasium jinja2 matplotlib onnx onnxscript ruamel scipy torch tqdm"
_EXTRAS = dict.fromkeys(_TRAINING.split(), "train") | {"ray": "sweep"}


@contextmanager
def needing_training() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        raise FailedPrecondition(
            f"this command needs {error.name}, which the `{extra}` extra installs. "
            f'In a checkout of Tailwise, run: pip install ".[{extra}]"'
        ) from None
