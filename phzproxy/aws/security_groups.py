"""Reads security-group rules, and the subnets and network interfaces that they apply to."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network

from phzproxy.aws.calls import AwsError
from phzproxy.aws.pages import BY_TOKEN, Operation, Page, Pages

Network = IPv4Network | IPv6Network

_RULES = Operation("ec2", "DescribeSecurityGroupRules", "SecurityGroupRules", BY_TOKEN)
_SUBNETS = Operation("ec2", "DescribeSubnets", "Subnets", BY_TOKEN)
_INTERFACES = Operation("ec2", "DescribeNetworkInterfaces", "NetworkInterfaces", BY_TOKEN)
_PREFIXES = Operation("ec2", "GetManagedPrefixListEntries", "Entries", BY_TOKEN)
_ADDRESS_FIELDS = {
    "PrivateIpAddresses": "PrivateIpAddress",
    "Ipv6Addresses": "Ipv6Address",
    "Ipv4Prefixes": "Ipv4Prefix",
    "Ipv6Prefixes": "Ipv6Prefix",
}
_EVERY_PORT = range(65536)


@dataclass(frozen=True, slots=True)
class Rule:
    """Its peer is one of a network, a group and a prefix list."""

    egress: bool
    tcp_ports: range
    network: Network | None = None
    group: str | None = None
    prefix_list: str | None = None


@dataclass(frozen=True, slots=True)
class Subnet:
    vpc_id: str
    networks: tuple[Network, ...]


@dataclass(frozen=True, slots=True)
class Interface:
    groups: tuple[str, ...]
    networks: tuple[Network, ...]
    """Its addresses, and the prefixes that are delegated to it."""


class NetworkReader:
    """One region, with each call made once. Methods return a whole result or raise `AwsError`."""

    def __init__(self, pages: Pages, region: str) -> None:
        self._pages = pages
        self._region = region
        self._replies: dict[str, list[Page] | AwsError] = {}

    async def rules(self, groups: Iterable[str]) -> list[Rule]:
        replies = [await self._items(_RULES, _where("group-id", group)) for group in groups]
        return [parse_rule(rule) for reply in replies for rule in reply]

    async def prefix_list(self, list_id: str) -> list[Network]:
        entries = await self._items(_PREFIXES, {"PrefixListId": list_id})
        return [ip_network(entry["Cidr"], strict=False) for entry in entries]

    async def subnets(self) -> dict[str, Subnet]:
        found = await self._items(_SUBNETS, {"MaxResults": 1000})
        return {each["SubnetId"]: _subnet(each) for each in found}

    async def interfaces(self, vpc_id: str) -> list[Interface]:
        # All of them, since no filter finds an address inside a delegated prefix.
        request = {**_where("vpc-id", vpc_id), "IncludeManagedResources": True}
        return list(map(parse_interface, await self._items(_INTERFACES, request)))

    async def _items(self, operation: Operation, request: Page) -> list[Page]:
        key = f"{operation.name} {request}"
        if key not in self._replies:
            try:
                self._replies[key] = await self._pages.items(operation, request, self._region)
            except AwsError as error:
                self._replies[key] = error
        reply = self._replies[key]
        if isinstance(reply, AwsError):
            raise reply
        return reply


def parse_rule(found: Page) -> Rule:
    protocol = str(found["IpProtocol"]).lower()
    ports = _EVERY_PORT if protocol == "-1" else range(0)
    if protocol in ("tcp", "6"):
        ports = range(found["FromPort"], found["ToPort"] + 1)
    cidr = found.get("CidrIpv4") or found.get("CidrIpv6")
    return Rule(
        found["IsEgress"],
        ports,
        ip_network(cidr, strict=False) if cidr else None,
        found.get("ReferencedGroupInfo", {}).get("GroupId"),
        found.get("PrefixListId"),
    )


def parse_interface(found: Page) -> Interface:
    listed = [each[key] for field, key in _ADDRESS_FIELDS.items() for each in found.get(field, ())]
    addresses = filter(None, [found.get("PrivateIpAddress"), *listed])
    groups = sorted(group["GroupId"] for group in found.get("Groups", ()))
    return Interface(tuple(groups), tuple(map(ip_network, addresses)))


def _subnet(found: Page) -> Subnet:
    ipv6 = [each.get("Ipv6CidrBlock") for each in found.get("Ipv6CidrBlockAssociationSet", ())]
    blocks = filter(None, [found.get("CidrBlock"), *ipv6])
    return Subnet(found["VpcId"], tuple(map(ip_network, blocks)))


def _where(name: str, value: str) -> Page:
    return {"Filters": [{"Name": name, "Values": [value]}], "MaxResults": 1000}
