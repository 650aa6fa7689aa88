"""One of two equal jobs that take turns on the same cores and GPU. See step_time.py.

Usage: twin.py MODEL STEPS_A_TURN CORES PIPES SIDE FOLDER

It logs when each turn began and how long it took, and runs under torch.profiler while
FOLDER/profile exists.
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from workload import DEVICE, RANK, torch, warmed_up_step


def keep_to_own_cores(wanted: int) -> None:
    cores = sorted(os.sched_getaffinity(0), reverse=True)[wanted * RANK :][:wanted]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def main() -> None:
    model, steps, cores, pipes, side, folder = sys.argv[1:]
    step, profile = warmed_up_step(model), Path(folder, "profile")
    keep_to_own_cores(int(cores))
    mine = os.open(f"{pipes}/{side}.{RANK}", os.O_RDWR)
    other = os.open(f"{pipes}/{1 - int(side)}.{RANK}", os.O_RDWR)
    with open(f"{folder}/turns.{RANK}", "w", buffering=1) as log:

        def take_turns_while(profiling: bool) -> None:
            while os.read(mine, 1) and profile.exists() == profiling:
                began = time.monotonic()
                for _ in range(int(steps)):
                    step()
                print(began, time.monotonic() - began, file=log)
                os.write(other, b".")
            os.write(mine, b".")

        if RANK == 0:
            device = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
            Path(folder, "device").write_text(device)
        Path(folder, f"ready.{RANK}").touch()
        take_turns_while(profiling=False)
        with torch.profiler.profile():
            Path(folder, f"profiling.{RANK}").touch()
            take_turns_while(profiling=True)


if __name__ == "__main__":
    main()
