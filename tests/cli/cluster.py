"""A private SLURM cluster of one node, on loopback."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.commands import wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _configure(home):
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": _free_port(),
        "SlurmdPort": _free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": "root",
        # A requeued job waits for its credential to expire.
        "AuthInfo": f"socket={home}/munge.socket,cred_expire=5",
        "StateSaveLocation": home,
        "SlurmdSpoolDir": home,
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "sched_interval=1",
        "MaxArraySize": 2,
        "JobRequeue": 0,  # As on many sites, a job must ask for it.
        "SlurmdParameters": "config_overrides",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
        "PartitionName": "short Nodes=ALL Default=YES",
    }
    (home / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    (home / "munge.key").touch(0o600)
    (home / "munge.key").write_bytes(os.urandom(256))


class Cluster:
    def __init__(self, home):
        self.environment = {"SLURM_CONF": str(home / "slurm.conf")}

    def __call__(self, *command, **options):
        environment = os.environ | self.environment | options.pop("env", {})
        done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
        return done.stdout.strip()

    def states(self, name):
        return sorted(self("squeue", "-hrt", "all", "-n", name, "-o", "%T").split())

    def wait_for_jobs(self):
        wait_until(lambda: not self("squeue", "-h"), pause=0.5)


@contextmanager
def one_node_cluster():
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home.chmod(0o755)
        _configure(home)
        cluster = Cluster(home)

        def serve(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemon = subprocess.Popen(command, env=os.environ | cluster.environment, **quiet)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)

        munge_files = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed"))
        serve("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *munge_files)
        wait_until((home / "munge.socket").exists, seconds=60)
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        wait_until(lambda: cluster("sinfo", "-ho", "%T") == "idle", seconds=120, pause=0.5)
        stack.callback(cluster.wait_for_jobs)
        stack.callback(cluster, "scancel", "--partition=short")
        yield cluster
