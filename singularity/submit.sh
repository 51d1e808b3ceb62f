#!/bin/bash
# Submit one job per patient, and the group level after them.
#   submit.sh BIDS_DIR OUT apptainer run --cleanenv --bind BIDS_DIR,OUT bids-msresponse.sif
# Everything after OUT is the command that runs bids-msresponse. sbatch reads further options from
# its SBATCH_* variables, such as SBATCH_PARTITION. At most MAX_JOBS (100) run at once.
set -euo pipefail
bids=$(realpath "$1")
mkdir -p "$2/.bids-msresponse/logs"
out=$(realpath "$2")
shift 2
logs=$out/.bids-msresponse/logs
list=$(mktemp "$logs/patients-XXXXXX")
find -L "$bids" -maxdepth 1 -type d -name 'sub-*' -printf '%f\n' | sort >"$list"

# Clusters often cap an array at 1,000 tasks, so task k takes every n-th patient.
patients=$(wc -l <"$list")
tasks=$((patients < 1000 ? patients : 1000))
rounds=$(((patients + tasks - 1) / tasks))
array=$(sbatch --parsable --array="1-$tasks%${MAX_JOBS:-100}" --cpus-per-task=2 --mem=5G --time=$((90 * rounds)) \
    --output="$logs/participant-%a.log" /dev/stdin "$list" "$tasks" "$@" "$bids" "$out" <<'JOB'
#!/bin/bash
mapfile -t labels < <(sed -n "$SLURM_ARRAY_TASK_ID~$2p" "$1")
exec "${@:3}" participant --participant-label "${labels[@]}" --n-cpus 2 --mem-mb 5120
JOB
)
# afterany: a failed patient is listed by the group level, and does not hold it up.
sbatch --parsable --dependency="afterany:${array%%;*}" --cpus-per-task=2 --mem=4G --time=60 \
    --output="$logs/group.log" /dev/stdin "$@" "$bids" "$out" <<'JOB'
#!/bin/bash
exec "$@" group --n-cpus 2 --mem-mb 4096
JOB
