"""What a recorder that runs for months keeps: in memory, in files, and written again and again."""

import platform
import subprocess
import sys

import pytest

FREED_BELOW_WHAT_STAYS = """
import sys, psutil
from thinghistory import Recorder

with Recorder(sys.argv[1]) as recorder:
    chunks = [b"x" * 50_000 for _ in range(2000)][::100]
    before = psutil.Process().memory_info().rss
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no such call")
def test_a_checkpoint_gives_freed_memory_back(tmp_path):
    assert int(subprocess.check_output([sys.executable, "-c", FREED_BELOW_WHAT_STAYS, tmp_path])) > 50e6
