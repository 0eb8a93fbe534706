"""Ten minutes of hits, misses, expiring and hanging names, TCP clients and scrapes."""

from itertools import pairwise
from statistics import median

import pytest

from tests.support import under_load


@pytest.mark.timeout(900)
def test_memory_and_descriptors_stay_flat(report):
    with under_load.rig() as rig:
        samples = under_load.mixed_load(rig, rounds=60, round_seconds=10, rate=1500)
    verdicts = []
    for name, series in zip(("control", "worker"), zip(*samples, strict=True), strict=True):
        # By the minute, from the third: the cache fills in the first two.
        mib, fds = (
            [median(figures[start : start + 6]) for start in range(12, 60, 6)]
            for figures in zip(*series, strict=True)
        )
        shown = ", ".join(f"{each:.1f}" for each in mib)
        report(f"{name}: {shown} MiB; from {fds[0]:.0f} to {fds[-1]:.0f} descriptors")
        # A leak shows in every minute. The allocator takes one step when a large table moves.
        usual_growth = median(later - earlier for earlier, later in pairwise(mib))
        verdicts += [usual_growth < 0.2, mib[-1] - mib[0] < 5, fds[-1] - fds[0] < 20]
    assert all(verdicts)
