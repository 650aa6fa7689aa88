"""The job of scripts/demo. At step 38, the data loader of rank 2 never delivers."""

import queue

from standin import RANK, Comm, hang, kernel, mark, mark_when_waiting, spawn, sync, to_device

STUCK_RANK, STUCK_STEP = 2, 38


class DataLoader:
    def __init__(self):
        self.batches = queue.Queue(maxsize=2)
        spawn(self.prefetch)

    def prefetch(self):
        for step in range(1, 1000):
            if (RANK, step) == (STUCK_RANK, STUCK_STEP):
                mark("waiting")
                hang()
            self.batches.put(4096)

    def __next__(self):
        return self.batches.get()


def train():
    comm, loader = Comm(), DataLoader()
    for step in range(1, 1000):
        batch = next(loader)
        to_device(batch)
        kernel(0.002)
        comm.all_reduce()
        if step == STUCK_STEP:
            mark_when_waiting("waiting")
        sync()


if __name__ == "__main__":
    train()
