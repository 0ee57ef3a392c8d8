"""The size limit of the cache."""

import os
import time

from shapeguard.runner import eviction


def test_the_cache_evicts_the_oldest_and_nothing_in_use_or_foreign(tmp_path):
    ages = {"builds/a/old": 300, "trees/older/x/file": 400, "ops/newer": 200, "builds/a/in_use": 1, "mine/file": 900}
    for name, hours in ages.items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 100)
        os.utime(path.parent.parent if name.startswith("trees") else path, (0, time.time() - hours * 3600))

    def left(most):
        (tmp_path / "locks/evicted").unlink(missing_ok=True)
        eviction.evict(tmp_path, most)
        return {name for name in ages if (tmp_path / name).exists()}

    assert left(400) == ages.keys()
    assert left(250) == {"ops/newer", "builds/a/in_use", "mine/file"}
    assert left(0) == {"builds/a/in_use", "mine/file"}
