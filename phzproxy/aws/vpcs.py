"""Finds the zones that are attached to a VPC, directly or through a Profile."""

import math

from phzproxy.aws.calls import AwsError
from phzproxy.aws.listing import AttachedZone
from phzproxy.aws.pages import BY_TOKEN, Operation, Page, Pages

_LIST_BY_VPC = Operation("route53", "ListHostedZonesByVPC", "HostedZoneSummaries", BY_TOKEN)
_LIST_PROFILES = Operation(
    "route53profiles", "ListProfileAssociations", "ProfileAssociations", BY_TOKEN
)
_LIST_RESOURCES = Operation(
    "route53profiles", "ListProfileResourceAssociations", "ProfileResourceAssociations", BY_TOKEN
)
_IN_FORCE = ("COMPLETE", "UPDATING")


async def direct_zones(pages: Pages, vpc_id: str, region: str) -> dict[str, AttachedZone]:
    try:
        summaries = await pages.items(_LIST_BY_VPC, {"VPCId": vpc_id, "VPCRegion": region})
    except AwsError as error:
        also = " It also needs ec2:DescribeVpcs." if error.reason == "denied" else ""
        raise AwsError(error.reason, f"{vpc_id} in {region}: {error}{also}") from error
    zones = {}
    for summary in summaries:
        owner = summary.get("Owner", {})
        service = owner.get("OwningService")
        zones[summary["HostedZoneId"].rpartition("/")[2]] = AttachedZone(
            summary["Name"], service or owner.get("OwningAccount"), of_service=bool(service)
        )
    return zones


async def profile_zones(pages: Pages, vpc_id: str, region: str) -> list[list[str]]:
    """Return the zone ids of each Profile, lowest `Priority` first."""
    profiles = _in_force(await pages.items(_LIST_PROFILES, {"ResourceId": vpc_id}, region))
    zones = []
    for profile in sorted(profiles, key=lambda profile: profile.get("Priority", math.inf)):
        resources = await pages.items(_LIST_RESOURCES, {"ProfileId": profile["ProfileId"]}, region)
        arns = [resource["ResourceArn"] for resource in _in_force(resources)]
        zones.append([arn.rpartition("/")[2] for arn in arns if ":hostedzone/" in arn])
    return zones


def _in_force(associations: list[Page]) -> list[Page]:
    return [each for each in associations if each.get("Status", "COMPLETE") in _IN_FORCE]
