"""What workload.py is to PyTorch, on the stand-in libraries. Usage: standin_workload.py FOLDER"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

standin: Any = importlib.import_module("standin")  # in tests/, which the type checker leaves out


def main() -> None:
    """About 50 steps a second."""
    communicator, folder = standin.Comm(), Path(sys.argv[1])
    (folder / f"ready.{standin.RANK}").touch()
    while True:
        if standin.RANK == standin.WORLD_SIZE - 1 and (folder / "hang").exists():
            standin.hang()
        standin.kernel(0.02)
        communicator.all_reduce()
        standin.sync()


if __name__ == "__main__":
    main()
