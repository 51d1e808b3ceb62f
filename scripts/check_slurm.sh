#!/bin/bash
# Start a one-node SLURM on loopback, run both cluster routes on a dataset, and stop it again.
#   check_slurm.sh BIDS_DIR SCRATCH IMAGE.sif      (as root, with slurm-wlm, munge and apptainer)
# The job array runs the image as the user nobody, who must be able to read all three.
set -euo pipefail
bids=$(realpath "$1")
mkdir -p "$2"/{state,spool}
scratch=$(realpath "$2")
image=$(realpath "$3")
export SLURM_CONF=$scratch/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=12000
PartitionName=local Nodes=ALL Default=YES State=UP
CONF
echo CgroupPlugin=cgroup/v1 >"$scratch/cgroup.conf"
(umask 077 && head -c 128 /dev/urandom >"$scratch/munge.key")

trap 'kill $(jobs -p)' EXIT
munged --foreground --force --key-file="$scratch/munge.key" --socket="$scratch/munge.socket" \
    --pid-file="$scratch/munge.pid" --seed-file="$scratch/munge.seed" 2>"$scratch/munge.log" &
sleep 1
slurmctld -D 2>"$scratch/slurmctld.log" &
slurmd -D 2>"$scratch/slurmd.log" &
timeout 60 sh -c 'until sinfo -h -o %t | grep -qx idle; do sleep 1; done'

# The last digits of linear algebra depend on its kernel, which containers choose for themselves.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
bids-msresponse "$bids" "$scratch/plugin" participant --executor slurm --sbatch-args=--partition=local
install -d -m 777 "$scratch/array"
runuser -u nobody -- env --chdir="$scratch/array" HOME=/nonexistent \
    "$(realpath "$(dirname "$0")/../singularity/submit.sh")" "$bids" "$scratch/array" \
    "$(command -v apptainer)" run --unsquash --cleanenv --no-home --bind "$bids:$bids:ro,$scratch/array" "$image"
timeout 3600 sh -c 'while squeue -h | grep -q .; do sleep 2; done'
for table in "$scratch"/plugin/sub-*/*_fingerprints.tsv; do
    cmp "$table" "$scratch/array/${table#"$scratch/plugin/"}"
done
test -s "$scratch/array/group/summary.json"
echo "Both routes gave the same tables."
