"""What the machine, container or job allows, and keeping libraries within it."""

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bids_msresponse.settings import PRIVATE

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
PREPARED_CACHES = Path(sys.prefix, "caches")
"""The container's compiled loops and list of fonts. Their libraries read only a writable copy."""
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


def _cgroup_memory() -> Iterator[str]:
    """Yield the limit on memory of this process's control group, and of each one above it.

    A job's limit lies well below the root, and `--cleanenv` hides the variables that state it.
    """
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = CGROUP_ROOT, "memory.max"
        if controllers:  # Version 1 of control groups.
            root, name = CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError):
                yield (root / folder / name).read_text().strip()


def allowed_cpus() -> int:
    """The cores that the machine, the container and the SLURM job all allow."""
    from joblib import cpu_count  # Honours affinity and cgroup quotas.

    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK", cpu_count())))


def allowed_memory_mb() -> int:
    """The memory, in MB, that the machine, the container and the SLURM job all allow."""
    import psutil

    limits = [psutil.virtual_memory().total >> 20]
    limits += [int(text) >> 20 for text in _cgroup_memory() if text.isdigit()]
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", 0)))
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * allowed_cpus())
    return min(filter(None, limits))


def confine_threads() -> None:
    """Before they are imported: one thread for each library, so that results repeat exactly."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # For the workers: with a heap for each thread, glibc holds on to 100 MB more, and is slower.
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")


def _copy_prepared_caches(folder: Path) -> None:
    """Unless it is there: whole or not at all, since other jobs may share the folder."""
    if not folder.exists():
        partial = folder.with_name(uuid.uuid4().hex)
        with suppress(OSError):  # Another job was first, or the run will say that the disk is full.
            shutil.copytree(PREPARED_CACHES, partial)
            partial.rename(folder)
        shutil.rmtree(partial, ignore_errors=True)


def confine_libraries(out: Path | None) -> None:
    """Before they are imported: one thread each, and caches that can be written.

    In a container, or without a writable home, the caches go under the output folder `out`, or
    else to a temporary folder.
    """
    confine_threads()
    prepared = out is not None and PREPARED_CACHES.exists()
    if not prepared and os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 (no home is fine)
        return
    holder = out and next(filter(Path.exists, (out, *out.parents)))
    root = out if out and holder and os.access(holder, os.W_OK) else Path(tempfile.mkdtemp())
    folder = root / PRIVATE / "cache"
    if prepared:
        folder /= str(int(PREPARED_CACHES.stat().st_mtime))  # Each image has its own.
        _copy_prepared_caches(folder)
    for variable in ("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "XDG_CACHE_HOME"):
        os.environ.setdefault(variable, str(folder / variable.lower()))
