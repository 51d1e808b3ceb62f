#!/bin/bash
# Build both images without a Docker engine. Run both levels in each, offline, as a user that the
# image does not know, on read-only input, and compare the tables with the installed command's.
#   check_containers.sh BIDS_DIR SCRATCH      (as root, with debootstrap, buildah and apptainer)
# BASE names an existing base image; otherwise one is made from this machine's Debian mirror.
set -euo pipefail
bids=$(realpath "$1")
mkdir -p "$2"
scratch=$(realpath "$2")
cd "$(dirname "$0")/.."

if [ -z "${BASE:-}" ]; then
    BASE=localhost/bids-msresponse-base
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sort -u | tail -1)
    debootstrap --variant=minbase --include=python3,python3-venv bookworm "$scratch/root" "$mirror" >/dev/null
    rm -r "$scratch"/root/var/cache/apt/* "$scratch"/root/var/lib/apt/lists/*
    base=$(buildah from scratch)
    buildah add --quiet "$base" "$scratch/root" /
    buildah commit --quiet --rm "$base" "$BASE"
fi
certificates=/etc/ssl/certs/ca-certificates.crt
buildah bud --quiet --isolation chroot --build-arg BASE="$BASE" --tag bids-msresponse \
    --volume "$certificates:$certificates:ro" . >/dev/null
container=$(buildah from bids-msresponse)
trap 'buildah rm "$container" >/dev/null' EXIT
megabytes=$(du -sm "$(buildah mount "$container")" | cut -f1)
echo "Unpacked size: $megabytes MiB"
test "$megabytes" -lt 1430
buildah push --quiet --disable-compression bids-msresponse "oci-archive:$scratch/image.tar"
apptainer --quiet build --force --mksquashfs-args "-comp lz4" --build-arg ARCHIVE="$scratch/image.tar" \
    "$scratch/image.sif" singularity/bids-msresponse.def

# The last digits of linear algebra depend on its kernel, which containers choose for themselves.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
export NUMBA_CPU_NAME=generic
install -d -m 777 "$scratch"/{pip,oci,sif}
install -d "$scratch/table"
python3 -c "from bids_msresponse.simulate.cohort import *
simulate_cohort(Scenario(effect=0.6), 0).to_csv('$scratch/table/synthetic.csv', index=False)"

# Each takes the input folder, which it sees as /data, and then the command's arguments.
in_pip() {
    bids-msresponse "${2/#\/data/$1}" "$scratch/pip${3#/out}" "${@:4}"
}
in_oci() {
    unshare --net buildah run --isolation chroot --user 4321 --volume "$1:/data:ro" \
        --volume "$scratch/oci:/out" "$container" -- bids-msresponse "${@:2}"
}
in_sif() {
    runuser -u nobody -- env HOME=/nonexistent "$(command -v apptainer)" --quiet run --unsquash \
        --containall --no-home --net --network none --bind "$1:/data:ro,$scratch/sif:/out" \
        "$scratch/image.sif" "${@:2}"
}
for route in pip oci sif; do
    TIMEFORMAT="$route took %0R s"
    time "in_$route" "$bids" /data /out participant
    # The same work again, in a folder that now has its caches.
    rm -r "$scratch/$route"/{sub-*,.bids-msresponse/work}
    time "in_$route" "$bids" /data /out participant
    time "in_$route" "$bids" /data /out group
    time "in_$route" "$scratch/table" /data/synthetic.csv /out/analysis group
done
for table in "$scratch"/pip/{sub-*,group,analysis/group}/*.tsv; do
    cmp "$table" "$scratch/oci/${table#"$scratch/pip/"}"
    cmp "$table" "$scratch/sif/${table#"$scratch/pip/"}"
done
echo "Both containers gave the same tables as the installed command."
