"""What each scenario must end in, on a GPU and when its saved reports are replayed."""

# The first finding that each fault of train.py must give, attached before it and after it.
FAULTS = {
    "sleep": ("rank_absent", "rank_absent"),
    "size": ("collective_mismatch", None),
    "broadcast": ("collective_mismatch", "collective_mismatch"),
    "killed": ("rank_dead", "rank_dead"),
    "stopped": ("rank_stopped", "rank_stopped"),
    "loader": ("rank_absent", "rank_absent"),
    "checkpoint": ("rank_slow", "rank_slow"),
    "long_kernel": ("gpu_stalled", "gpu_stalled"),
}
# The same for patterns.py: its hangs, and then its healthy jobs, which are traced to their end.
HANGS = {
    "never_joins": ("init_incomplete", "init_incomplete"),
    "leaves_early": ("rank_dead", "rank_dead"),
    "opposite_order": ("order_deadlock", "order_deadlock"),
    "graph_hang": ("rank_absent", "rank_absent"),
}
HEALTHY = ["pipeline", "graph", "ddp"]


def first_finding(document):
    """Scenarios run side by side on one GPU, so that warning is beside the point."""
    serious = [f for f in document["findings"] if f["severity"] != "info"]
    return next((f for f in serious if f["kind"] != "shared_gpu"), None)


def is_right(document, kind):
    """Rank 2 is always the one at fault."""
    first = first_finding(document)
    if first is None:
        return kind is None
    return first["kind"] == kind and {culprit["rank"] for culprit in first["culprits"]} == {2}
