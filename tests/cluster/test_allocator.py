import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
from dboost.cluster.allocator import reuse_freed_memory

def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        b"." * (1 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

for user, wanted in [("a", False), ("a", True), ("b", True), ("a", False), ("b", False)]:
    reuse_freed_memory(user, wanted)
    print(page_faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns only glibc")
def test_memory_is_reused_until_the_last_user_is_done():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
    before, *during, after = map(int, output.split())
    assert 10 * max(during) < min(before, after)
