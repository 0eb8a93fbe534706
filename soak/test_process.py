"""Faults of the daemon's processes, its disk, AWS and the clock, at full size and timed."""

import signal

import pytest

from tests.e2e.process_faults import aws, clocks, neighbours, snapshots, workers

RATE = 1000


@pytest.mark.parametrize(
    ("signum", "rounds", "limit"),
    [(signal.SIGKILL, 10, 2), (signal.SIGSTOP, 3, 10)],
    ids=["killed", "hung"],
)
def test_a_worker_is_replaced_in_time(start_daemon, report, signum, rounds, limit):
    load, slowest = workers.lose_the_worker(
        start_daemon, signum, rounds=rounds, hosts=10_000, rate=RATE
    )
    report(f"answering again within {slowest:.2f} s in {rounds} rounds; {load}")
    assert max(slowest, load.longest_gap) < limit


def test_a_stalled_log(start_daemon, report):
    load, lost = neighbours.stall_the_log(start_daemon, queries=50_000, rate=5000)
    report(f"{lost:,} lines lost and counted; {load}")
    assert lost
    assert load.longest_gap < 0.5


def test_slow_admin_clients(start_daemon, report):
    seconds = neighbours.crowd_the_admin_port(start_daemon, clients=900)
    report(f"a killed worker was replaced in {seconds:.2f} s")
    assert seconds < 2


def test_100_reloads_and_syncs(start_daemon, report):
    load = workers.reload_and_sync(start_daemon, rounds=100, hosts=2000, rate=5000)
    report(load)
    assert load.sent / load.seconds > 4750, "the machine was too busy to send the whole load"


def test_200_kills_during_a_snapshot_write(start_daemon, report):
    outcomes = snapshots.kill_during_a_write(
        start_daemon, rounds=200, zones=10, hosts=100, rate=RATE
    )
    report(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    assert len(+outcomes) == 3, "the kills did not fall all over the write"


@pytest.mark.parametrize("damage", snapshots.DAMAGE)
def test_a_damaged_snapshot(start_daemon, report, damage):
    report(snapshots.start_with_damage(start_daemon, damage, hosts=10_000, rate=RATE))


@pytest.mark.parametrize("fault", snapshots.DISKS)
def test_a_bad_disk(start_daemon, report, fault):
    report(snapshots.lose_the_disk(start_daemon, fault, changes=20, hosts=10_000, rate=RATE))


@pytest.mark.parametrize("outage", aws.OUTAGES)
def test_an_aws_outage(start_daemon, tmp_path, report, outage):
    load, recoveries = aws.outlast_aws(start_daemon, tmp_path, [outage], seconds=30, rate=RATE)
    report(f"in sync {recoveries[outage]:.1f} s after the outage; {load}")


def test_the_clock_jumps(start_daemon, tmp_path, report):
    days = [-1, 1, -3650, 3650, 0]
    report(clocks.jump_the_clock(start_daemon, tmp_path, days=days, ttl=5, rate=RATE))


def test_the_host_sleeps(start_daemon, report):
    report(clocks.sleep_the_host(start_daemon, seconds=20, rate=RATE))
