"""A target's findings, indexed so that a cell's cost does not grow with their number."""

from collections.abc import Callable, Hashable
from functools import cached_property

from sweep.grouping import grouped
from sweep.knowledge.records import Finding, Standing


class Findings(tuple[Finding, ...]):
    def for_graph(self, fingerprint: str | None) -> list[Finding]:
        """Those about this graph and those of a wider scope, in the file's order."""
        places = {place for key in (fingerprint, None) for place in self._by_graph.get(key, ())}
        return [self[place] for place in sorted(places)]

    def live_where(self, holds: Callable[[Finding], object]) -> list[Finding]:
        """The observed and confirmed ones for which `holds`, in the file's order.

        It is asked once for all that share a device, versions, and baseline and own flags.
        """
        groups = [places for places in self._by_setup.values() if holds(self[places[0]])]
        return [self[place] for place in sorted(place for group in groups for place in group)]

    @cached_property
    def _by_graph(self) -> dict[Hashable, list[int]]:
        return grouped((finding.scope.fingerprint, place) for place, finding in enumerate(self))

    @cached_property
    def _by_setup(self) -> dict[Hashable, list[int]]:
        return grouped((key, place) for place, each in enumerate(self) if (key := _setup(each)))


def _setup(finding: Finding) -> Hashable:
    bound = finding.bound_to
    if bound is None or finding.status not in (Standing.OBSERVED, Standing.CONFIRMED):
        return None
    versions = tuple(bound.versions.items()), tuple((bound.other_versions or {}).items())
    flags = bound.baseline_flags, finding.flags
    return bound.device, bound.emulated, bound.runtime, versions, flags
