"""Loads a bundle in a process that answers nobody, where a crash or a hang does no harm."""

from collections.abc import Callable

from tailwise.errors import BadBundle
from tailwise.server.settings import Settings
from tailwise.supervisor.child import Child, Lost
from tailwise.supervisor.releases import Release


class Trial:
    """The process starts when it is first needed, and serves until `close`."""

    def __init__(
        self, settings: Settings, on_pass: Callable[[Release], None] | None = None
    ) -> None:
        # On a GPU it would open one more CUDA context, beside the workers'.
        self._settings, self._on_pass = settings.model_copy(update={"device": "cpu"}), on_pass
        self._child: Child | None = None

    def check(self, release: Release) -> None:
        self._child = self._child or Child(self._settings, number=0, environment={})
        try:
            self._child.load(release)
        except Lost as error:
            self.close()
            raise BadBundle(f"as it was tried, {error}") from None
        if self._on_pass:
            self._on_pass(release)

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
