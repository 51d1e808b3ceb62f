#!/bin/bash
# Start a one-node SLURM on loopback, make jobs fail in four ways, run both cluster routes, and stop.
#   check_slurm.sh BIDS_DIR SCRATCH [IMAGE.sif]    (as root, with slurm-wlm, munge and apptainer)
# The dataset needs six patients.
# The job array runs the image as the user nobody, who must be able to read all three.
set -euo pipefail
bids=$(realpath "$1")
mkdir -p "$2"/{state,spool}
scratch=$(realpath "$2")
export SLURM_CONF=$scratch/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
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
export NUMBA_CPU_NAME=generic # As in the image.
out="$scratch/with a space"
log=$scratch/run.log
run=(bids-msresponse "$bids" "$out" participant --executor slurm --skip-bids-validator)
patients=$(find "$bids" -maxdepth 1 -name 'sub-*' | wc -l)
expect() { # That many lines of the log match.
    test "$(grep -cE "$2" "$log")" = "$1" || { cat "$log" && echo "Expected $1 of: $2" && exit 1; }
}
until_running() {
    timeout 120 sh -c 'until squeue -h -t RUNNING | grep -q .; do sleep 0.5; done'
}

"${run[@]}" --sbatch-args='-p absent' >"$log" 2>&1 || true
expect "$patients" 'SLURM refused.*[Ii]nvalid partition'

"${run[@]}" --sbatch-args=--mem=60M >"$log" 2>&1 || true
expect "$patients" 'gave no result.*memory'

# A command in the background ignores Ctrl-C unless it is told otherwise.
env --default-signal=INT "${run[@]}" >"$log" 2>&1 &
until_running
kill -INT $!
wait $! || test $? = 130
timeout 60 sh -c 'while squeue -h | grep -q .; do sleep 1; done'

"${run[@]}" --max-jobs 1 >"$log" 2>&1 &
until_running
scancel "$(squeue -h -t RUNNING -o %i)"
wait $! || test $? = 1
expect 1 'gave no result: CANCELLED'
test "$(find "$out" -name '*_fingerprints.tsv' | wc -l)" = $((patients - 1))
"${run[@]}" >"$log" 2>&1 || true
expect 1 "^1 patient to process"
echo "Each fault cost only its own patients, and a rerun finished the rest."

test $# = 3 || exit 0
image=$(realpath "$3")
install -d -m 777 "$scratch/array"
runuser -u nobody -- env --chdir="$scratch/array" HOME=/nonexistent \
    "$(realpath "$(dirname "$0")/../singularity/submit.sh")" "$bids" "$scratch/array" \
    "$(command -v apptainer)" run --unsquash --cleanenv --no-home --bind "$bids:$bids:ro,$scratch/array" "$image"
timeout 3600 sh -c 'while squeue -h | grep -q .; do sleep 2; done'
for table in "$out"/sub-*/*_fingerprints.tsv; do
    cmp "$table" "$scratch/array/${table#"$out/"}"
done
test -s "$scratch/array/group/summary.json"
echo "Both routes gave the same tables."
