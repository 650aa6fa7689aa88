import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("GPUTRACE_BUILD", ROOT / "build")).resolve()
GPUTRACE = Path(os.environ.get("GPUTRACE", BUILD / "gputrace")).resolve()
STANDIN = BUILD / "standin"
TORCH_VENV = Path(os.environ.get("GPUTRACE_TORCH_VENV", ROOT / "build/torch")).resolve()

# Other interpreters, beside the one that runs the tests.
PYTHONS = os.environ.get("GPUTRACE_TEST_PYTHONS", "").split(":")
if PYTHONS == [""]:
    PYTHONS = [str(path) for path in Path.home().glob(".pyenv/versions/3.12.*/bin/python3")]


def library_folder(library, variant=None):
    """Where a build of "cuda" or "nccl" is. tests/standin/README.md lists the variants."""
    folder = STANDIN / (f"{library}-{variant}" if variant else library)
    assert folder.is_dir(), f"{folder} is missing: build the target `standins`"
    return folder
