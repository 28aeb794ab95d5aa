"""The server's log: a line of JSON for each event, on stderr."""

import logging

from pythonjsonlogger.json import JsonFormatter

from tailwise.redaction import without_secrets


class _Formatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        # Libraries log here too, and may quote the registry's URI.
        return without_secrets(super().format(record))


def start_logging() -> None:
    handler = logging.StreamHandler()
    fields = "%(levelname)s %(message)s %(name)s %(process)s"
    names = {"levelname": "level", "name": "logger", "process": "pid"}
    handler.setFormatter(_Formatter(fields, rename_fields=names, timestamp="time"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("tailwise").setLevel(logging.INFO)
    logging.captureWarnings(True)
