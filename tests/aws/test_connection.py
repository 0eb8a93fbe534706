"""Endpoints are only inspected here. Nothing is sent."""

import pytest
import trio

from phzproxy.aws.calls import AwsError
from phzproxy.aws.connection import Connection
from phzproxy.aws.credentials import Credentials
from phzproxy.aws.route53 import Route53Reader
from phzproxy.config.settings import Settings
from phzproxy.publish.connect import new_publisher

# The SDK's region, the configured one, the role's partition; the partition and Route 53's host.
PARTITIONS = {
    "no region": (None, None, None, "aws", "route53.amazonaws.com"),
    "configured": (None, "cn-north-1", None, "aws-cn", "route53.amazonaws.com.cn"),
    "a new region": ("cn-south-9", None, None, "aws-cn", "route53.amazonaws.com.cn"),
    "no such region": ("local", "cn-north-1", None, "aws", "route53.amazonaws.com"),
    "by role": ("us-east-1", None, "aws-us-gov", "aws-us-gov", "route53.us-gov.amazonaws.com"),
}


@pytest.mark.parametrize("case", PARTITIONS)
def test_partition(monkeypatch, case):
    of_sdk, configured, of_role, partition, host = PARTITIONS[case]
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    if of_sdk:
        monkeypatch.setenv("AWS_DEFAULT_REGION", of_sdk)
    role = of_role and f"arn:{of_role}:iam::111122223333:role/phzproxy"
    connection = Connection(configured, Credentials(role_arn=role))
    client = connection.client("route53")
    assert (connection.partition, client.meta.endpoint_url) == (partition, f"https://{host}")
    assert connection.client("route53") is client


def test_profile(monkeypatch, tmp_path):
    config = tmp_path / "config"
    config.write_text(
        "[profile gov]\nregion=us-gov-east-1\naws_access_key_id=gov\naws_secret_access_key=x\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    connection = Connection(who=Credentials("gov"))
    assert (connection.access_key(), connection.partition) == ("gov", "aws-us-gov")
    with pytest.raises(AwsError, match="absent"):
        Connection(who=Credentials("absent"))


def test_aws_region_alone_picks_the_partition(monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "cn-north-1")
    connection = Connection()
    assert (connection.partition, connection.region) == ("aws-cn", "cn-north-1")


def test_a_role_in_no_known_partition_is_refused():
    with pytest.raises(AwsError, match="does not know the partition"):
        Connection(who=Credentials(role_arn="arn:aws-moon:iam::111122223333:role/phzproxy"))


def test_with_no_credentials_only_a_sync_is_advised_to_stop_syncing(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    settings = Settings(publish={"owner": "prod", "domains": ["example.com"]})
    with pytest.raises(AwsError, match=r"no AWS credentials\. .* or access keys\.$"):
        trio.run(new_publisher(settings, "daemon").read)
    with pytest.raises(AwsError, match=r"or access keys, or set route53.enabled = false\.$"):
        Route53Reader(None, settings.route53.accounts[0], None)
