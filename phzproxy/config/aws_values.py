"""The kinds of value that name things in AWS. Each parser raises ValueError with the fix."""

import re
from typing import Annotated

from pydantic import PlainValidator

from phzproxy.config.containers import join_dotted_keys
from phzproxy.config.values import parse_text

REGION_PATTERN = r"[a-z]+(-[a-z]+)+-\d+"
_ROLE_ARN = re.compile(r"arn:aws(-[a-z]+)*:iam::\d{12}:role/([!-~]+/)?[\w+=,.@-]{1,64}", re.ASCII)
LOAD_BALANCER_ARN = re.compile(
    rf"arn:aws(-[a-z]+)*:elasticloadbalancing:(?P<region>{REGION_PATTERN}):"
    r"(?P<account>\d{12}):loadbalancer/((?P<classic_name>[\w-]+)|(app|net|gwy)/[\w-]+/\w+)",
    re.ASCII,
)


def parse_region(value: object) -> str:
    if not re.fullmatch(REGION_PATTERN, text := str(value).strip().lower()):
        raise ValueError(f'{value!r} is not an AWS region; write one like "eu-west-1"')
    return text


def parse_availability_zone_id(value: object) -> str:
    text = str(value).strip().lower()
    if re.fullmatch(REGION_PATTERN + r"(-[a-z0-9-]+)?[a-z]", text):
        raise ValueError(
            f"{value!r} is an availability zone's name, which means a different zone in each "
            'account; write its id, like "euw1-az1", as `aws ec2 describe-availability-zones` '
            "shows it"
        )
    if not re.fullmatch(r"[a-z]+[a-z0-9-]*\d-az\d+", text):
        raise ValueError(f'{value!r} is not an availability zone id; write one like "euw1-az1"')
    return text


def parse_role_arn(value: object) -> str:
    if not _ROLE_ARN.fullmatch(text := parse_text(value)):
        raise ValueError(
            f"{value!r} is not the ARN of an IAM role; "
            'write one like "arn:aws:iam::111122223333:role/phzproxy"'
        )
    return text


def parse_external_id(value: object) -> str:
    if not re.fullmatch(r"[\w+=,.@:/-]{2,1224}", text := parse_text(value), re.ASCII):
        raise ValueError(
            f"{value!r} is not an external id; use 2 to 1,224 letters, digits and _+=,.@:/-"
        )
    return text


def parse_zone_id(value: object) -> str:
    match = re.fullmatch(r"(?:/?HOSTEDZONE/)?([A-Z0-9]{1,32})", parse_text(value).upper())
    if match is None:
        raise ValueError(
            f'{value!r} is not a hosted zone id; write one like "Z0123456789ABC", '
            "or select zones by name with route53.domains"
        )
    return match[1]


def parse_vpc_id(value: object) -> str:
    if not re.fullmatch(r"vpc-[0-9a-z]+", text := parse_text(value).lower()):
        raise ValueError(f'{value!r} is not a VPC id; write one like "vpc-0a1b2c3d"')
    return text


def parse_load_balancer(value: object) -> str:
    text = parse_text(value)
    if not (re.fullmatch(r"[\w-]+", text, re.ASCII) or LOAD_BALANCER_ARN.fullmatch(text)):
        raise ValueError(
            f"{value!r} is not a load balancer's name or ARN; write one as "
            '`aws elbv2 describe-load-balancers` shows it, like "hooks", and not its DNS name'
        )
    return text


def parse_tags(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f'{value!r} is not a table of tags; write {{ team = "a" }}')
    tags = {}
    for key, text in join_dotted_keys(value):
        if not isinstance(text, str):
            raise ValueError(f"tag {key!r} is {text!r}, not text; write one value in quotes")
        tags[str(key)] = text
    return tags


Region = Annotated[str, PlainValidator(parse_region)]
AvailabilityZoneId = Annotated[str, PlainValidator(parse_availability_zone_id)]
RoleArn = Annotated[str, PlainValidator(parse_role_arn)]
ExternalId = Annotated[str, PlainValidator(parse_external_id)]
ZoneId = Annotated[str, PlainValidator(parse_zone_id)]
VpcId = Annotated[str, PlainValidator(parse_vpc_id)]
LoadBalancer = Annotated[str, PlainValidator(parse_load_balancer)]
Tags = Annotated[dict[str, str], PlainValidator(parse_tags)]
