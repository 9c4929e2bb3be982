"""A plug-in through which the soak looks inside the service. It needs glibc.

Resident memory alone cannot show a slow leak in minutes: SQLite's caches take longer than that to fill.
"""

import _sqlite3
import ctypes
import gc
import sys

import psutil

from thinghistory.plugins import Plugin

MB = 1 << 20
MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Mallinfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in MALLINFO.split())


mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Mallinfo
sqlite_bytes = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
sqlite_bytes.restype = ctypes.c_int64


def install(folder):
    """Makes `use: gauge` work in a process that has the folder on its path."""
    (package := folder / "gauge-0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: gauge\nVersion: 0\n")
    (package / "entry_points.txt").write_text(f"[thinghistory.plugins]\ngauge = {__name__}:Gauge\n")


class Gauge(Plugin):
    def run(self, stop):
        stop.wait()

    def status(self):
        gc.collect()
        process, heap, sqlite = psutil.Process(), mallinfo(), sqlite_bytes()
        return {
            "SQLite MB": sqlite / MB,
            "other resident MB": (process.memory_info().rss - sqlite) / MB,
            "other allocated MB": (heap.uordblks + heap.hblkhd - sqlite) / MB,
            "small objects": sys.getallocatedblocks(),
            "threads": process.num_threads(),
            "files": process.num_fds(),
        }
