"""Starts sample jobs on the stand-in libraries, runs gputrace on them, and reads its reports."""

from .job import Job
from .leftovers import await_patch, bpf_objects, existing, patched_bytes
from .paths import BUILD, GPUTRACE, ROOT, STANDIN, library_folder
from .process import Child, wait_until
from .report import Report, frames
from .tracer import HAS_UPROBES, IS_ARM64, Gputrace, Tracer, require_bpf, skip_or_fail
from .vm import KERNELS, run_in_vm

__all__ = [
    "BUILD",
    "GPUTRACE",
    "HAS_UPROBES",
    "IS_ARM64",
    "KERNELS",
    "ROOT",
    "STANDIN",
    "Child",
    "Gputrace",
    "Job",
    "Report",
    "Tracer",
    "await_patch",
    "bpf_objects",
    "existing",
    "frames",
    "library_folder",
    "patched_bytes",
    "require_bpf",
    "run_in_vm",
    "skip_or_fail",
    "wait_until",
]
