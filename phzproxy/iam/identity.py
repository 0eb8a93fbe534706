"""Who makes a call, and in which partition."""

from collections.abc import Iterator

from phzproxy.aws.credentials import Credentials
from phzproxy.aws.partition import partition_of, profile_region
from phzproxy.aws.region import sdk_region
from phzproxy.config.aws_values import LOAD_BALANCER_ARN
from phzproxy.config.settings import Settings


class Identity(Credentials):
    @property
    def principal(self) -> str:
        """What a policy is attached to. A role has one policy, whoever assumes it."""
        return self.role_arn or (f"profile {self.profile}" if self.profile else "ambient")

    def partition(self, settings: Settings) -> str:
        """The file counts before the SDK's region, since the daemon may run on another machine."""
        own = [self.role_arn, self.profile and profile_region(self.profile)]
        return partition_of([*own, *_places(settings, self.profile), sdk_region()])


def _places(settings: Settings, profile: str | None) -> Iterator[str | None]:
    """Yield the regions and ARNs that the tables with this profile name."""
    for entry in settings.route53.accounts:
        if entry.profile == profile:
            yield from (entry.role_arn, *(vpc.region for vpc in entry.vpcs))
    if (fleet := settings.fleet) and fleet.profile == profile:
        yield from (fleet.role_arn, fleet.region)
    if (publish := settings.publish) and publish.profile == profile:
        yield publish.role_arn
    if publish and profile is None:
        yield publish.load_balancer_role_arn
    for record in publish.records if publish else ():
        if record.profile == profile:
            arn = LOAD_BALANCER_ARN.fullmatch(record.load_balancer or "")
            yield from (record.role_arn, record.region, arn[0] if arn else None)
    yield settings.route53.region
