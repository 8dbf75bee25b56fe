"""Run as a module in a loopback-only namespace, this submits a batch script to a Slurm of its own and sees it out."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CREDENTIAL_SECONDS = 5
GPUS = 4  # which are empty files


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def configure(folder):
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "MailProg": "/bin/true",
        "AuthInfo": f"cred_expire={CREDENTIAL_SECONDS}",
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:{GPUS}",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    for key in ("StateSaveLocation", "SlurmdSpoolDir", "SlurmctldPidFile", "SlurmdPidFile"):
        settings[key] = folder / key
    (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    for number in range(GPUS):
        (folder / f"gpu{number}").touch()
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")


def main(folder, arguments):
    configure(folder)
    subprocess.run(["ip", "address", "add", "127.0.0.9/8", "dev", "lo"], check=True)  # or Slurm resolves no name
    with Path("slurm.log").open("w") as log:
        daemons = [subprocess.Popen([name, "-D"], stdout=log, stderr=log) for name in ("slurmctld", "slurmd")]
    try:
        deadline = time.monotonic() + 420
        while "idle" not in output_of("sinfo") and time.monotonic() < deadline:
            time.sleep(0.5)
        job = subprocess.check_output(["sbatch", "--parsable", *arguments], text=True).strip()
        while state := output_of("squeue", "--noheader", "--format=%T"):
            assert time.monotonic() < deadline
            assert "launch failed" not in output_of("squeue", "--noheader", "--format=%r")
            if state == "PENDING" and "Restarts=0" not in output_of("scontrol", "show", "job", job):
                time.sleep(CREDENTIAL_SECONDS + 2)  # or the node takes the new start for the revoked one
                output_of("scontrol", "update", f"JobId={job}", "StartTime=now")
            time.sleep(1)
        print(output_of("scontrol", "show", "job", job))
    finally:
        output_of("scancel", "--me")
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # it holds sockets, whose paths have a limit
        main(Path(short), sys.argv[1:])
