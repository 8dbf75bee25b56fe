#!/bin/bash
# Runs `tuner run space.yaml` on Slurm. Submit it from the space file's folder: sbatch search.sbatch
# Shortly before the wall limit the search stops, the job is requeued, and the search goes on where it was.
#SBATCH --job-name=tuner
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --mincpus=2
##SBATCH --gpus-per-node=1 --cpus-per-gpu=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=tuner-%j.log
# Take one # off the line for GPUs to ask for them. Each GPU gets a trial, which needs CPUs of its own.
# Every node must see this folder and this Python.

python=PYTHON
search=("$python" -m tuner run space.yaml --no-dashboard "$@")
most_requeues=20 # so that an epoch which is longer than the wall limit is not tried for ever

if ((SLURM_CPUS_ON_NODE < ${SLURM_GPUS_ON_NODE:-0})); then
  echo "Error: this job has fewer CPUs ($SLURM_CPUS_ON_NODE) than GPUs ($SLURM_GPUS_ON_NODE), so some would get no trial." \
    "Submit it with --cpus-per-gpu=4." >&2
  exit 2
fi

if ((SLURM_JOB_NUM_NODES > 1)); then
  # A Ray of this job's own, which only this job's token opens, and which reports to nobody.
  RAY_AUTH_TOKEN=$("$python" -c 'import secrets; print(secrets.token_hex(32))')
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_GRAFANA_HOST=DISABLED
  export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 # on Linux too, 0 would keep each node to itself
  port=$((20000 + SLURM_JOB_ID % 10000))
  export RAY_ADDRESS=$SLURMD_NODENAME:$port
  # The head shares its machine with a node, so neither may insist on the agent's usual port.
  ray=("$python" -m ray.scripts.scripts start --block --disable-usage-stats --dashboard-agent-listen-port=0)
  # The head runs no trials. With this file in its home, it asks no cloud metadata server.
  home=$(mktemp -d /tmp/tuner.XXXXXX) # short, as it holds sockets
  trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$home"' EXIT
  echo 'provider: {type: local}' >"$home/ray_bootstrap_config.yaml"
  PYTHONUSERBASE=$("$python" -m site --user-base) HOME=$home \
    "${ray[@]}" --head --port="$port" --num-cpus=0 --num-gpus=0 --include-dashboard=false --temp-dir="$home/ray" &
  # Each node counts its own CPUs and GPUs.
  srun --overlap --whole --nodes="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    bash -c 'exec "$@" --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"' node \
    "${ray[@]}" --address="$RAY_ADDRESS" &
  timeout 300 "$python" -c 'import ray, sys, time
ray.init()
while len(ray.nodes()) <= int(sys.argv[1]):
    time.sleep(1)' "$SLURM_JOB_NUM_NODES" || exit
fi

# Stop two minutes before the limit, or after three quarters of a short one. 0 means no limit.
end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e | head -1)
seconds=0
if [[ $end =~ ^[0-9]+$ ]]; then
  left=$((end - $(date +%s)))
  seconds=$((left > 480 ? left - 120 : left > 4 ? left * 3 / 4 : 1))
fi

began=$SECONDS
timeout --foreground --kill-after=100 "$seconds" "${search[@]}"
status=$?
# 137 is any kill: that of `timeout` after its grace, but also the system's, when memory runs out.
is_time_up=$((seconds > 0 && SECONDS - began >= seconds))
if ((status == 137 && !is_time_up)); then
  echo "The search was killed, most likely for lack of memory, so job $SLURM_JOB_ID is not requeued." \
    "Submit it again with a larger --mem, and it goes on." >&2
elif ((status == 124 || status == 137)) && ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
  echo "The wall limit is near, so job $SLURM_JOB_ID is requeued."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
