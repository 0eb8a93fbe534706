"""What one account's fault may do, and what it may not."""

import pytest
import trio

from phzproxy.aws.listing import Listing
from phzproxy.config.settings import Settings
from phzproxy.sync import schedule
from phzproxy.sync.entries import entries_of
from phzproxy.sync.inventory import Inventory
from phzproxy.sync.table import zone_table
from tests.support import fake_route53 as fake
from tests.support.trio_tests import in_trio, until
from tests.sync.test_discovery import BY_VPC, CORP, OTHER, ROLE


@in_trio
async def test_wrong_credentials_that_see_the_vpc_drop_nothing(rig, aws):
    aws.zones["Z1"].vpcs = ("vpc-1",)
    await rig.synced(accounts=[BY_VPC])
    aws.accounts["testing"] = OTHER
    [error] = await (await rig.start(accounts=[BY_VPC])).sync_now()
    assert "kept though not listed" in error and rig.serves("10.0.0.5")


@in_trio
async def test_a_lent_zone_is_forwarded_only_after_a_denial(rig, aws):
    aws.put_zone("Z3", "map.example", service="servicediscovery", vpcs=("vpc-1",))
    syncer = await rig.start(accounts=[BY_VPC])
    unavailable = "ServiceUnavailable"
    for code, action in (
        (unavailable, "fail"),
        ("AccessDenied", "forward"),
        (unavailable, "forward"),
    ):
        aws.fail(code, fake.LIST_RECORDS)
        await syncer.sync_now()
        assert rig.actions == {"map.example.": action}
        aws.mend()
    await rig.start(accounts=[BY_VPC])
    assert rig.actions == {"map.example.": "forward"}


@pytest.mark.parametrize(
    ("code", "whole"),
    [("ServiceUnavailable", False), ("AccessDenied", True), ("UnknownOperationException", True)],
)
@in_trio
async def test_only_a_lasting_profile_failure_completes_a_listing(rig, aws, code, whole):
    aws.zones["Z1"].vpcs = ("vpc-1",)
    aws.fail(code, fake.LIST_PROFILES)
    syncer = await rig.synced(accounts=[BY_VPC], domains=["corp.example", "lab.example"])
    assert syncer.ready and rig.actions == CORP | ({} if whole else {"lab.example.": "fail"})


@in_trio
async def test_the_faster_of_two_twins_does_not_win(rig, aws):
    aws.roles[ROLE] = None
    aws.put_zone("Z3", "corp.example", account=OTHER)
    aws.fail("hang", fake.ASSUME_ROLE)
    async with rig.running(accounts=[{}, {"role_arn": ROLE}]) as syncer:
        await until(lambda: len(aws.calls_of(fake.LIST_RECORDS)) == 2)
        await trio.sleep(0.1)  # Time for the read that must not be served.
        aws.mend()
        await until(lambda: syncer.ready)
    assert rig.actions == {"corp.example.": "fail", "lab.example.": "serve"}


@in_trio
async def test_a_hanging_account_holds_up_others_only_briefly(rig, aws, monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_HOLD", 0.05)
    trio.to_thread.current_default_thread_limiter().total_tokens = 1
    aws.fail("hang", fake.ASSUME_ROLE)
    async with rig.running(accounts=[{}, {"role_arn": ROLE}]) as syncer:
        await until(lambda: rig.serves("10.0.0.5"))
        assert syncer.problems == []  # The other account has not timed out yet.


class Books:
    """An inventory that is given its listings."""

    def __init__(self, *accounts, **route53):
        self._route53 = route53
        self.inventory = Inventory(self._settings(accounts))

    def reload(self, *accounts):
        self.inventory.select(self._settings(accounts))

    def restart(self):
        snapshot, self.inventory = self.inventory.catalog(), Inventory(self.inventory.settings)
        self.inventory.restore(snapshot)

    def list(self, number, account, zone_ids, known=None):
        listing = Listing({each: f"{each}.example." for each in zone_ids}, account)
        known = self.inventory.zone_ids() if known is None else known
        self.inventory.take_listing(self._key(number), listing, known)

    def fail(self, number):
        self.inventory.take_listing_failure(self._key(number))

    @property
    def table(self):
        return zone_table(self.inventory.catalog(), self.inventory.settings)[0]

    def _key(self, number):
        return list(entries_of(self.inventory.settings))[number]

    def _settings(self, accounts):
        return Settings(route53={"accounts": list(accounts)} | self._route53)


@pytest.mark.parametrize(("account", "listed"), [(OTHER, "A"), (fake.ACCOUNT, "B")])
def test_new_credentials_keep_the_zones_until_their_first_listing(account, listed):
    books = Books({"role_arn": ROLE})
    books.list(0, OTHER, "A")
    for profile in "typo", "renamed":
        books.reload({"profile": profile})
        books.fail(0)
        books.restart()
        assert books.inventory.zone_ids() == {"A"}
    books.list(0, account, listed)
    assert books.inventory.zone_ids() == {listed}


@pytest.mark.parametrize(
    "remaining", [{"profile": "broken"}, {"role_arn": ROLE.replace(OTHER, fake.ACCOUNT)}]
)
def test_an_unrelated_entry_inherits_nothing(remaining):
    books = Books({"role_arn": ROLE}, {"profile": "broken"})
    books.list(0, OTHER, "A")
    books.reload(remaining)
    assert books.inventory.zone_ids() == set()


def test_a_deleted_zone_goes_though_a_second_entry_is_broken():
    books = Books({}, {"role_arn": ROLE})
    books.list(1, OTHER, "AB")
    books.list(0, OTHER, "B", known=set())  # It began before A was made.
    books.list(0, fake.ACCOUNT, "")
    assert books.inventory.zone_ids() == {"A", "B"}
    books.list(0, OTHER, "B")
    assert books.inventory.zone_ids() == {"B"}


def test_ttls_stay_short_until_every_entry_is_listed():
    books = Books({}, {"role_arn": ROLE})
    books.list(0, fake.ACCOUNT, "A")
    books.fail(1)
    assert not books.table.discovered
    books.list(1, OTHER, "B")
    assert books.table.discovered


def test_an_added_account_that_fails_leaves_listed_domains_forwarded():
    books = Books({}, domains=["example"])
    books.list(0, fake.ACCOUNT, "A")
    before = books.table
    books.reload({}, {"role_arn": ROLE})
    books.fail(1)
    assert books.table == before
    books.restart()
    assert books.table == before
