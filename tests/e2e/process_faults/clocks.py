"""The wall clock jumps, or the host sleeps. Both befall the daemon alone."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.e2e.process_faults.editions import Editions
from tests.support import client
from tests.support.load import Load

PUBLIC, OLD, NEW = "www.public.example", "192.0.2.1", "192.0.2.2"
_DAY = 86400
_ROUNDING = 1  # TTLs are counted in whole seconds
# An expired answer is otherwise used, as it should be, if the upstream is slow.
_CONFIG = {"cache": {"serve_stale": 0}, "route53": {"enabled": False, "interval": "1s"}}


def jump_the_clock(start_daemon, folder, *, days, ttl, rate):
    """For each of `days`, set the clock that far from the truth while an answer is cached."""
    offset, zone = folder / "offset", Editions("corp.example", hosts=10)
    _set_offset(offset, 0)
    with _faked_clock(offset) as env:
        daemon = start_daemon(_CONFIG, zones=zone.zones(), env=env)
        with Load(daemon, zone.expected(), rate=rate) as load:
            for jump in days:
                checked_values = _cache_an_answer(daemon, f"days{jump}.{PUBLIC}", ttl)
                _set_offset(offset, jump)
                zone.write_next(daemon)
                daemon.wait_until(lambda ask=checked_values: ask() == [NEW], ttl + 20)
                zone.wait_until_served(daemon)
                daemon.wait_until(lambda jump=jump: _days_off(daemon) == jump)
    load.assert_unharmed()
    assert daemon.metric("phzproxy_worker_restarts_total") == 0
    return load


def sleep_the_host(start_daemon, *, seconds, rate):
    """One answer expires during the sleep, and another only grows older."""
    zone = Editions("corp.example", hosts=10)
    daemon = start_daemon(_CONFIG, zones=zone.zones())
    with Load(daemon, zone.expected(), rate=rate, timeout=seconds + 30) as load:
        short_lived = _cache_an_answer(daemon, f"short.{PUBLIC}", seconds - _ROUNDING)
        long_lived = _cache_an_answer(daemon, f"long.{PUBLIC}", 600)
        os.killpg(daemon.process.pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.killpg(daemon.process.pid, signal.SIGCONT)
        # A worker reads the clock once for a batch, and may have been stopped just after that.
        daemon.ask("host-0.corp.example")
        assert (short_lived(), long_lived()) == ([NEW], [OLD])
        load.wait_for_replies()
    load.assert_unharmed()
    assert daemon.metric("phzproxy_worker_restarts_total") == 0
    return load


def sleep_with_a_reply_on_its_way(start_daemon):
    daemon = start_daemon(_CONFIG)
    daemon.upstream.set(PUBLIC, "A", OLD, ttl=600)
    stopped = threading.Event()

    def stop_the_daemon(query):
        if not stopped.is_set():
            os.killpg(daemon.process.pid, signal.SIGSTOP)
            stopped.set()
        time.sleep(0.2)
        return daemon.upstream.answer(query)

    daemon.upstream.handler = stop_the_daemon
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(daemon.ask, PUBLIC, timeout=30)
        assert stopped.wait(20)
        time.sleep(3)
        os.killpg(daemon.process.pid, signal.SIGCONT)
        assert max(each.answer[0].ttl for each in (reply.result(), daemon.ask(PUBLIC))) <= 597


def _cache_an_answer(daemon, name, ttl):
    """Cache OLD, change it upstream, and return a function that asks and checks the TTL."""
    daemon.upstream.set(name, "A", OLD, ttl=ttl)
    assert daemon.values(name) == [OLD]
    expires = time.monotonic() + ttl
    daemon.upstream.set(name, "A", NEW, ttl=ttl)

    def checked_values():
        left = expires - time.monotonic()
        reply = daemon.ask(name)
        if client.values(reply) == [OLD]:
            assert reply.answer[0].ttl <= left + _ROUNDING
        return client.values(reply)

    return checked_values


@contextlib.contextmanager
def _faked_clock(offset):
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    # The library leaves files there when its process is killed.
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)
    try:
        yield {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(offset),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }
    finally:
        subprocess.run(["umount", "--lazy", "/dev/shm"], check=True)


def _set_offset(path, days):
    partial = path.with_suffix(".partial")
    partial.write_text(f"{days:+}d\n")
    partial.replace(path)


def _days_off(daemon):
    return round((daemon.metric("phzproxy_zone_last_sync_timestamp_seconds") - time.time()) / _DAY)
