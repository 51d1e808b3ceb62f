"""What the benchmarks share: running named parts, and timing whole commands."""

import argparse
import subprocess
import sys
import time
import warnings
from dataclasses import replace

import pandas as pd
import psutil

from bids_msresponse.cohort.schema import in_order
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort
from bids_msresponse.stats.analysis import choose_design

COMMAND = [sys.executable, "-m", "bids_msresponse"]


def run_parts(description, parts, add_arguments=None):
    parser = argparse.ArgumentParser(description=description)
    if add_arguments:
        add_arguments(parser)
    names = {part.__name__: part for part in parts}
    parser.add_argument("--only", nargs="+", choices=names, default=list(names))
    args = parser.parse_args()
    warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
    for name in args.only:
        print(f"\n## {name}: {names[name].__doc__}", flush=True)
        names[name](args)


def report(label, **figures):
    shown = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in figures.items())
    print(f"{label}: {', '.join(shown)}", flush=True)


def timed(command, **options):
    """Wall seconds, and the peak memory in MB of the whole process tree."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        try:
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(p.memory_info().rss for p in tree))
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{command} ended with status {process.returncode}")
    return time.monotonic() - started, peak / 2**20


def pooled_cohort(sites: list[Scenario], seed: int) -> pd.DataFrame:
    return pd.concat(
        simulate_cohort(replace(s, site=k), 100 * seed + k).assign(site=f"site{k + 1:02d}")
        for k, s in enumerate(sites)
    )


def design_of(sites: list[Scenario], seed: int, **changes):
    """A synthetic cohort, from a source of its own unless `changes` name one."""
    table = in_order(pooled_cohort([replace(s, **{"source": seed} | changes) for s in sites], seed))
    return choose_design(table)
