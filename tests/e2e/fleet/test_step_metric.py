"""The agent's step time, of real PyTorch whose syncs go to the stand-in libcuda."""

import itertools
import statistics

import pytest
from harness.agent import Agent, poll

TRAINS = """
import site; site.main()
import torch
weight = torch.ones(4, requires_grad=True)
optimizer = torch.optim.Adam([weight])
for step in range(10**6):
    {before_backward}
    weight.sum().backward()
    optimizer.step()
    mark(f"step {{time.monotonic()}}")
"""


@pytest.mark.uprobes
@pytest.mark.parametrize(
    "before_backward",
    [
        pytest.param("time.sleep(0.01); step % 20 or sync()", id="syncs only to log"),
        pytest.param("for _ in range(30): sync(); time.sleep(0.02)", id="syncs for each batch"),
    ],
)
def test_a_sync_is_not_taken_for_the_step(gputrace, start_job, host, torch_python, before_backward):
    program = TRAINS.format(before_backward=before_backward)
    job = start_job(program, prefix=host.enter, python=torch_python)
    job.wait_for("step")
    agent = Agent(gputrace, host)
    (first,) = poll(lambda: agent.metric("job_step_seconds"), "a step time")
    own = statistics.mean(b - a for a, b in itertools.pairwise(map(float, job.marks("step"))))
    assert own / 3 < first < 3 * own  # a sync's rhythm is twenty times off
    assert agent.metric("job_step_seconds", per="update")
