"""The `srun` line of docs/fleet.md and its sudoers rule, on a real Slurm of two nodes.

Needs the packages slurmctld, slurmd, slurm-client, munge and sudo. All that it sets up stays in
its namespaces.
"""

import json
import re
import shutil
import subprocess

import pytest
from harness import GPUTRACE, ROOT, STANDIN, Child
from harness.agent import poll

CONFIG = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
MpiDefault=none
NodeName=gpu1 NodeAddr=127.0.0.1 Port=7001 CPUs=1
NodeName=gpu2 NodeAddr=127.0.0.1 Port=7002 CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""

SET_UP = f"""
ip link set lo up
ip address add 10.0.0.1/32 dev lo  # Slurm resolves names only on a host that has an address
cp -a /etc "$FOLDER/etc"; mount --bind "$FOLDER/etc" /etc
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/bin /run/munge /run/state /run/job; chmod 777 /run/job
cp {GPUTRACE} /run/bin; cp -r {STANDIN} /run/standin
mount -t overlay -o lowerdir=/run/bin:/usr/bin overlay /usr/bin
install -m 440 {ROOT}/deploy/slurm/sudoers /etc/sudoers.d/gputrace
echo gpu-ops:x:64000:nobody >> /etc/group
echo 127.0.0.1 gpu1 gpu2 >> /etc/hosts
echo '{CONFIG}' > /etc/slurm/slurm.conf
mungekey -k /run/munge/key
munged -f --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld -D &
for node in gpu1 gpu2; do
  unshare --pid --fork --mount-proc --uts sh -c "hostname $node; slurmd -D -N $node; :" &
done
echo ready; wait
"""

JOB = """
export LD_LIBRARY_PATH=/run/standin/cuda:/run/standin/nccl STANDIN_DIR=/run/job STANDIN_JOB=j
export STANDIN_WAIT=sleep RANK=$SLURM_PROCID WORLD_SIZE=2 NCCL_HOSTID=$SLURM_PROCID
echo "job $SLURM_JOB_ID"
exec /run/standin/standin_job init steps=37 1:mark=hung 1:hang \
  all-reduce mark-when-waiting=hung sync
"""


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["slurmd", "sudo"])), reason="needs Slurm and sudo")
def test_the_documented_line_names_the_rank(new_host):
    cluster = new_host("cluster", network=True)
    set_up = [*cluster.enter, "env", f"FOLDER={cluster.folder}", "sh", "-ec", SET_UP]
    daemons = Child(set_up, cluster.folder / "daemons")
    daemons.wait_for(lambda: "ready" in daemons.stdout, "the daemons")
    poll(lambda: cluster.run("sinfo", "-h", "-o", "%t %D") == "idle 2\n", daemons.describe)

    user = [*cluster.enter, "setpriv", "--reuid=nobody", "--regid=nogroup", "--init-groups"]
    job = Child([*user, "srun", "-N2", "sh", "-c", JOB], cluster.folder / "job")
    job.wait_for(lambda: job.stdout.count("hung") == 2, "the hang")
    job_id = re.search(r"job (\d+)", job.stdout)[1]

    line = re.search(r"^srun .*?diagnose -$", (ROOT / "docs/fleet.md").read_text(), re.M | re.S)[0]
    command = [*user, "env", f"JOB={job_id}", "sh", "-c"]
    answer = subprocess.run(
        [*command, f"{line} --json"], capture_output=True, text=True, timeout=90
    )
    assert answer.returncode == 1, answer.stderr
    verdict = json.loads(answer.stdout)["findings"][0]
    assert (verdict["kind"], verdict["job"]) == ("rank_absent", job_id)
    assert [(one["host"], one["rank"]) for one in verdict["culprits"]] == [("gpu2", 1)]
