"""Every job of the suite, and its right answer. The answers are model-labelled."""

from __future__ import annotations

from dataclasses import dataclass

ONE_HOST = ("p2p", "shm")
GPU = ("sockets", *ONE_HOST)
RIGS = ("gloo", *GPU)


@dataclass(frozen=True)
class Answer:
    kinds: str  # any of these may lead the report
    culprits: tuple  # any of these sets of ranks
    lines: str  # all of these, each by any line of the program that has `# line: NAME`
    cause: tuple  # patterns that the verdict must all match; {server} and {holder} are filled in
    never: tuple  # patterns that nothing in the finding may match
    may_warn: bool  # a short look cannot tell it from a slow job


@dataclass(frozen=True)
class Case:
    name: str
    about: str
    command: str  # the launcher, a file of programs/ and its mode
    answer: Answer | None = None  # none for a healthy job
    ranks: int = 3
    rigs: tuple = RIGS
    marks: int = 1  # how many processes leave the marker
    ends: bool = True  # whether a healthy job ends by itself once it has been looked at

    @property
    def launcher(self):
        return self.command.split()[0]

    @property
    def program(self):
        return self.command.split()[1] + ".py"

    @property
    def mode(self):
        return self.command.split()[2]


def answer(kinds, culprits, lines, *cause, never=(), may_warn=False):
    sets = [{culprits}] if isinstance(culprits, int) else culprits
    return Answer(kinds, tuple(sets), lines, cause, never, may_warn)


ABSENT, MISMATCH, CYCLE = "rank_absent", "collective_mismatch", "order_deadlock"
REDUCE, GATHER, BARRIER = r"all_?reduce|reduces? gradients", "gather", "barrier"
SERVER, HOLDER = r"127\.0\.0\.1:{server}\b", r"\b{holder}\b"
# Lightning begins each batch with a broadcast, and then reduces its gradients.
NEXT_BATCH = f"broadcast|{REDUCE}"
# In the exceptions' messages, which may hold secrets.
SECRET = "hunter2"

# fmt: off
HANGS = [
    # One rank waits for something outside the job.
    Case("debugger", "Rank 1 is at a debugger's prompt", "torchrun ddp_one_rank debugger",
         answer(f"{ABSENT} rank_stopped", 1, "debugger", "debugger|pdb")),
    Case("file_lock", "Rank 1 waits for a lock that another job holds",
         "torchrun ddp_one_rank file_lock",
         answer(ABSENT, 1, "file_lock", r"cache\.lock", HOLDER)),
    Case("polled_lock", "The same through `filelock`, which polls", "env ddp_one_rank polled_lock",
         answer(ABSENT, 1, "polled_lock", r"cache\.lock")),
    Case("download", "Rank 1 waits for a server that never answers", "env ddp_one_rank download",
         answer(ABSENT, 1, "download", SERVER)),
    Case("upload", "Rank 1 waits for a child that is blocked", "torchrun ddp_one_rank upload",
         answer(ABSENT, 1, "upload", r"\bcp\b")),
    Case("dead_mount", "Rank 1 opens a file that never opens", "env ddp_one_rank dead_mount",
         answer(ABSENT, 1, "dead_mount", r"shard-7\.tar")),
    Case("join_thread", "Rank 1 joins a thread that is blocked", "env ddp_one_rank join_thread",
         answer(ABSENT, 1, "join_thread", r"\bsaver\b")),
    Case("back_off", "Rank 1 sleeps for an hour before a retry", "env ddp_one_rank back_off",
         answer(ABSENT, 1, "back_off", "sleep")),
    Case("spin", "Rank 1 is in an endless loop", "env ddp_one_rank spin",
         answer(f"rank_slow {ABSENT}", 1, "spin", "busy|CPU|core|comput|loop", may_warn=True)),
    Case("stopped", "Rank 1 is stopped", "torchrun ddp_one_rank stopped",
         answer("rank_stopped", 1, "stopped", "stopped")),
    Case("vanished", "Rank 1 was killed before anyone looked", "env ddp_one_rank vanished",
         answer("rank_dead", 1, "")),
    Case("polling", "Rank 1 waits on a queue, and its peers poll", "env collectives polling",
         answer(ABSENT, 1, "polling", "queue")),
    Case("loader_download", "A loader worker is stuck in a download",
         "torchrun ddp_epochs loader_download",
         answer(ABSENT, 1, "loader_download", "loader", SERVER, never=("spawn",))),
    Case("loader_lock", "A loader worker was forked with a lock held", "env ddp_epochs loader_lock",
         answer(ABSENT, 1, "loader_lock", "loader", r"\block")),
    Case("server_stuck", "A server's renamed worker is blocked in mid-request",
         "python spawned server_stuck",
         answer(ABSENT, 1, "server_stuck", r"lora\.bin"), marks=3),

    # Nobody waits for another rank.
    Case("storage", "Every rank is blocked on a file in one folder", "torchrun ddp_epochs storage",
         answer("no_progress", [set(), {0, 1, 2}], "storage", "corpus"), marks=3),
    Case("dead_prefetcher", "A lone process waits for a prefetch thread that has died",
         "python lone_process dead_prefetcher",
         answer("no_progress", [set(), {0}], "dead_prefetcher", "queue"), ranks=1),
    Case("thread_at_exit", "The others have finished; rank 1 waits for a thread",
         "torchrun ddp_epochs thread_at_exit",
         answer("stuck_at_exit", 1, "thread_at_exit", "uploader")),

    # The job never forms.
    Case("missing_node", "torchrun's rendezvous lacks a node", "half_a_torchrun ddp_healthy train",
         answer("init_incomplete", [set()], "", r":{port}\b"), ranks=1),
    Case("never_joins", "Under mp.spawn, rank 2 polls for a file and never joins",
         "python spawned never_joins",
         answer("init_incomplete", 2, "never_joins", r"sleep|dataset\.done"), marks=3),

    # Ranks disagree.
    Case("lone_barrier", "Rank 1 is at a barrier while the others train",
         "torchrun ddp_one_rank lone_barrier",
         answer(MISMATCH, 1, "lone_barrier step", BARRIER, REDUCE)),
    Case("error_then_barrier", "The same, from a `finally` after an exception",
         "env ddp_one_rank error_then_barrier",
         answer(MISMATCH, 1, "cleanup_barrier raised", BARRIER, "KeyError", never=(SECRET,))),
    Case("error_then_destroy", "Rank 1 destroys its group after an exception",
         "env ddp_one_rank error_then_destroy",
         answer("rank_in_teardown", 1, "error_then_destroy", "ValueError", never=(SECRET,)),
         rigs=ONE_HOST),
    Case("uneven_data", "Rank 1 has one batch more; the others are at a barrier",
         "torchrun ddp_epochs uneven_data",
         answer(MISMATCH, 1, "step epoch_barrier", BARRIER, REDUCE)),
    Case("leaves_early", "Rank 1 has one batch fewer, and shuts down",
         "env ddp_epochs leaves_early",
         answer("rank_dead rank_in_teardown", 1, ""), rigs=GPU),
    Case("rank0_validates", "Rank 0 alone validates through the DDP wrapper",
         "env ddp_epochs rank0_validates",
         answer(MISMATCH, 0, "validate epoch_barrier", "broadcast", BARRIER),
         rigs=("gloo", *ONE_HOST)),  # over sockets the two complete each other
    Case("far_back", "Rank 1 made one more reduction, 200 collectives before the hang",
         "env collectives far_back",
         answer(MISMATCH, 1, "far_back_extra far_back_usual", "int32", "float")),
    Case("two_threads", "Two threads race on one group", "env collectives two_threads",
         answer(f"{MISMATCH} {CYCLE}", 1, "saver_barrier main_reduce", "thread")),
    Case("all_to_all", "The sizes of an all-to-all do not add up", "env collectives all_to_all",
         answer(MISMATCH, [{1}, {0, 1}], "all_to_all", "all.?to.?all"), rigs=GPU),
    Case("opposite_order", "Rank 2 uses two groups in the other order",
         "env collectives opposite_order",
         answer(CYCLE, 2, "opposite_order", "experts", "default_pg")),
    Case("two_backends", "Rank 1 waits on a Gloo group, the others on the default one",
         "torchrun collectives two_backends",
         answer(CYCLE, 1, "two_backends", "control", "default_pg")),

    # Pipelines, meshes and FSDP.
    Case("unpaired_recv", "Stage 1 skips a send, so two stages receive from each other",
         "torchrun pipeline_by_hand skip",
         answer(f"{MISMATCH} {CYCLE}", [{1}, {1, 2}], "unpaired", "recv|receiv")),
    Case("pipeline_starved", "The first stage of a GPipe schedule is blocked on a file",
         "env pipeline_schedule starved",
         answer(ABSENT, 0, "starved", r"shard-3\.tar")),
    Case("mesh_absent", "Rank 3 holds up two groups of a mesh, and through them rank 0",
         "env tensor_parallel reports_metrics",
         answer(ABSENT, 3, "reports_metrics", SERVER, "mesh_(tp|dp)"), ranks=4),
    Case("mesh_logs_weight", "Rank 0 alone gathers a sharded weight",
         "torchrun tensor_parallel logs_weight",
         answer(MISMATCH, [{0}, {0, 1}], "logs_weight forward", GATHER, "mesh_tp"), ranks=4),
    Case("fsdp_rank0_saves", "Rank 0 alone gathers FSDP's state dict",
         "torchrun fully_sharded rank0_saves",
         answer(MISMATCH, 0, "rank0_saves save_barrier", GATHER, BARRIER)),
    # Gloo aborts on sizes that differ.
    Case("fsdp_no_image", "Rank 1 skips a block, and gathers another size",
         "env fully_sharded no_image",
         answer(MISMATCH, 1, "text vision", GATHER), rigs=GPU),

    # Frameworks.
    Case("lightning_stop", "Lightning: rank 0 alone leaves `fit()`", "python with_lightning stop",
         answer(MISMATCH, 0, "after_fit fit", BARRIER, NEXT_BATCH)),
    Case("lightning_checkpoint", "Lightning: rank 0 alone calls `save_checkpoint()`",
         "python with_lightning checkpoint",
         answer(MISMATCH, 0, "checkpoint fit", BARRIER, NEXT_BATCH)),
    Case("lightning_late_rank", "Lightning: rank 2 is blocked before any group exists",
         "python with_lightning late_rank",
         answer("init_incomplete", 2, "late_rank", r"vocab\.json")),
    Case("trainer_eval", "Trainer: rank 0 alone calls `evaluate()`",
         "torchrun with_trainer evaluate",
         answer(MISMATCH, 0, "evaluate train", GATHER, REDUCE)),
    Case("trainer_webhook", "Trainer: a callback posts to a silent server",
         "torchrun with_trainer webhook",
         answer(ABSENT, 0, "webhook", SERVER), ranks=2),
    Case("accelerate_lock", "Accelerate: rank 0 polls the lock of a killed build",
         "accelerate with_accelerate stale_lock",
         answer(ABSENT, 0, "stale_lock", "fused_op/lock", never=("is compiling",)), ranks=2),
    Case("accelerate_gather", "Accelerate: the main process alone gathers",
         "accelerate with_accelerate gather",
         answer(MISMATCH, 0, "gather wait_for_everyone", GATHER, BARRIER)),
    Case("metric_empty", "torchmetrics: rank 1 has nothing to gather", "env with_metrics empty",
         answer(MISMATCH, 1, "train compute", REDUCE, f"{BARRIER}|{GATHER}")),
    Case("compile_recompile", "torch.compile: rank 1 alone recompiles", "env with_compile short",
         answer(CYCLE, 1, "recompile", "compil")),
    Case("jax_process0", "JAX: process 0 runs a step more; the others shut down",
         "env with_jax profile",
         answer(f"{ABSENT} {MISMATCH} rank_in_teardown stuck_at_exit", 0, "profile",
                "shut|finished")),
    Case("jax_input", "JAX: process 1 is blocked on a file", "env with_jax input",
         answer(ABSENT, 1, "input", r"shard-4\.npy")),

    # The GPU itself.
    Case("endless_kernel", "Rank 1's GPU never finishes a kernel",
         "env ddp_one_rank endless_kernel",
         answer("gpu_stalled", 1, "", "GPU|kernel"), rigs=GPU),
    Case("graph_stops", "Rank 1 stops replaying a CUDA graph", "env collectives graph_stops",
         answer(ABSENT, 1, "graph_stops", "queue"), rigs=GPU),
]

HEALTHY = [
    Case("ddp", "DDP with loader workers", "torchrun ddp_healthy train", ranks=2),
    Case("fsdp", "FSDP", "env fully_sharded train", ranks=2),
    Case("pipeline", "A GPipe schedule", "env pipeline_schedule train"),
    Case("mesh", "Tensor and data parallelism", "env tensor_parallel train", ranks=4),
    Case("lightning", "Lightning", "python with_lightning train", ranks=2),
    Case("trainer", "The Trainer on a small GPT-2", "torchrun with_trainer train", ranks=2),
    Case("accelerate", "Accelerate", "accelerate with_accelerate train", ranks=2),
    Case("jax", "JAX", "env with_jax train", ranks=2),
    Case("graph", "CUDA graph replays", "env collectives graph_replays", ranks=2, rigs=GPU),
    Case("checkpoint", "Rank 0 writes a long checkpoint", "torchrun ddp_healthy checkpoint"),
    Case("compile", "Rank 0 compiles", "env ddp_healthy compile", ranks=2),
    Case("evaluation", "Rank 0 evaluates while the others wait", "env ddp_healthy evaluate"),
    Case("startup", "Rank 1 tokenizes before it joins", "torchrun ddp_healthy startup", marks=3),
    Case("shutdown", "Rank 0 saves the model as the others exit", "torchrun ddp_healthy shutdown",
         marks=3),
    Case("idle_server", "Rank 0 listens, and the others wait in a broadcast",
         "python spawned idle_server", marks=3, ends=False),
    Case("lone_sleep", "A lone process in a timed sleep", "python lone_process sleep",
         ranks=1, ends=False),
    Case("lone_prompt", "A lone process at Python's prompt", "prompt lone_process prompt",
         ranks=1, ends=False),
]
# fmt: on

CASES = {case.name: case for case in HANGS + HEALTHY}
