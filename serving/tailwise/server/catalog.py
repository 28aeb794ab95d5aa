"""The models that a server holds, by every name that they answer to."""

from collections.abc import Iterable

from tailwise.errors import InvalidArgument, NotFound
from tailwise.policy import LocalPolicy

# gRPC clients drop a status whose text passes about 8 KiB.
_LISTING_LIMIT = 1500


class Catalog:
    """A bare NAME means the first policy given under that name."""

    def __init__(self, policies: Iterable[LocalPolicy]) -> None:
        self.policies: list[LocalPolicy] = []
        self._by_reference: dict[str, LocalPolicy] = {}
        for policy in policies:
            self._add(policy)
        self._names = sorted({policy.name for policy in self.policies})
        if len(self._names) == 1:
            self._by_reference[""] = self.policies[0]

    def find(self, reference: str) -> LocalPolicy:
        if policy := self._by_reference.get(reference):
            return policy
        longer = sorted(self._by_reference.keys() - {"", *self._names})
        served = ", ".join(self._names + longer)
        if len(served) > _LISTING_LIMIT:
            served = f"{served[:_LISTING_LIMIT]}... (ListModels has them all)"
        if not reference:
            raise InvalidArgument(f"model: got none, want one of those served: {served}")
        raise NotFound(f"model: got {reference!r:.120}, want one of those served: {served}")

    def _add(self, policy: LocalPolicy) -> None:
        exact = f"{policy.name}/{policy.version}"
        held = self._by_reference.setdefault(exact, policy)
        if held is policy:
            self.policies.append(policy)
        elif held.manifest != policy.manifest:
            raise InvalidArgument(
                f"two different models are both called {exact}. Serve one, or rename its folder."
            )
        held.aliases = tuple(dict.fromkeys(held.aliases + policy.aliases))
        for reference in policy.name, *(f"{policy.name}@{alias}" for alias in policy.aliases):
            self._by_reference.setdefault(reference, held)
