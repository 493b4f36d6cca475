"""What each replica computed on: its cores, its processor limit, and a node that it shares."""

from collections.abc import Mapping
from dataclasses import dataclass

from cloudrudder.model.application.extensions import ByHolder
from cloudrudder.model.application.limits import ByName
from cloudrudder.model.fit.cores import CoreCounts, Given, estimate_cores
from cloudrudder.model.fit.survey import Survey


@dataclass(frozen=True)
class HostOptions:
    """As `fit` takes them."""

    cores: Mapping[str, float] | None
    share: ByHolder
    cpu_limit: ByName
    nodes: ByName

    def resolve(self, survey: Survey) -> "GivenHosts":
        return GivenHosts(Given.resolve(survey.tree, self.cores, self.share))


@dataclass(frozen=True)
class GivenHosts:
    cores: Given


@dataclass(frozen=True, eq=False)
class Hosts:
    counts: CoreCounts


def estimate_hosts(survey: Survey, given: GivenHosts) -> Hosts:
    return Hosts(estimate_cores(survey, given.cores))
