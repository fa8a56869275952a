"""Local mode heeds a container's limits. The node sets none, so their files are written here."""

import re
import sys
from pathlib import Path

from tests.support import ROOT, run

# Both versions of cgroups: one core, 2 GiB of memory, and no swap.
LIMITS = {
    **{"cpu.max": "100000 100000", "cpu.cfs_quota_us": 100_000, "cpu.cfs_period_us": 100_000},
    **{"memory.max": 2 << 30, "memory.swap.max": 0},
    **{"memory.limit_in_bytes": 2 << 30, "memory.memsw.limit_in_bytes": 2 << 30},
}
SHOW = """
from bpe_spark.spark.options import SparkOptions
from bpe_spark.spark.runners import launch

with launch(SparkOptions()) as runner:
    print(runner.slots, runner.capacity.slot_bytes)
"""


def test_local_mode_counts_the_containers_cores_and_memory(node, tmp_path):
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        group = tmp_path / line.split(":")[2].lstrip("/")
        group.mkdir(parents=True, exist_ok=True)
        for name, value in LIMITS.items():
            (group / name).write_text(f"{value}\n")
    mounts = re.findall(r"^\S+ (\S+) cgroup2? ", Path("/proc/mounts").read_text(), re.MULTILINE)
    covering = "".join(f"mount --bind {tmp_path} {mount}; " for mount in set(mounts))
    limited = ("unshare", "--mount", "sh", "-ec", f'{covering}exec "$@"', "sh")
    assert run(*limited, sys.executable, "-c", SHOW, cwd=ROOT).split() == ["1", str(2 << 30)]
