#!/usr/bin/python3
"""Streams a large kernel log through `gputrace klog`, and prints its CPU time and peak memory."""

import argparse
import json
import os
import subprocess
import tempfile

QUIET = b"[  814.100952] audit: type=1400 audit(1741166000.1:9): operation=open name=/etc/hosts\n"
FAULT = (
    b"[  814.100952] DMAR: [DMA Write NO_PASID] Request device [3b:00.0] fault addr 0xb7139000 "
    b"[fault reason 0x05] PTE Write access is not set\n"
)


def measure(gputrace: str, label: str, lines: bytes, size: int) -> None:
    block = lines * ((1 << 20) // len(lines))
    blocks = size // len(block)
    with tempfile.TemporaryFile() as report:
        child = subprocess.Popen(
            [gputrace, "klog", "--json", "-"], stdin=subprocess.PIPE, stdout=report
        )
        assert child.stdin is not None
        for _ in range(blocks):
            child.stdin.write(block)
        child.stdin.close()
        _, _, usage = os.wait4(child.pid, 0)
        report.seek(0)
        counted = sum(event["count"] for event in json.load(report)["hosts"][0]["kernel_events"])
    assert counted == blocks * block.count(FAULT), counted
    print(
        f"{label}: {size / 1e6:,.0f} MB, {counted:,} faults, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gputrace", default="build/gputrace")
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    size = options.megabytes * 10**6
    measure(options.gputrace, "one line in 1,000 a fault", QUIET * 999 + FAULT, size)
    measure(options.gputrace, "every line a fault", FAULT, size)


if __name__ == "__main__":
    main()
