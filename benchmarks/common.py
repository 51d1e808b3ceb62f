"""What the benchmarks share: running named parts, timing commands, and quick analyses."""

import argparse
import subprocess
import sys
import time
import warnings
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import psutil

from bids_msresponse.settings import Analysis
from bids_msresponse.simulate.cohort import Scenario, simulate_cohort
from bids_msresponse.stats.designs.choice import choose_design, with_timing_from_histories
from bids_msresponse.stats.end_points import find_effects

COMMAND = [sys.executable, "-m", "bids_msresponse"]
FIRST_SEED = 10_000  # Seeds below this were used while the methods were developed.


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


def design_for(table, **settings):
    """The design that the group level gives a cohort table, with those settings."""
    settings = Analysis(**settings)
    table = with_timing_from_histories(table, settings)
    kind = choose_design(table, settings)
    return kind(kind.admit(table, settings).analysed, settings).narrowed()


def design_of(sites: list[Scenario], seed: int, **changes):
    """A synthetic cohort, from a source of its own unless `changes` name one."""
    return design_for(
        pooled_cohort([replace(s, **{"source": seed} | changes) for s in sites], seed)
    )


def finding_of(design, seed, relabellings=999):
    """The end points and the verdict's p-value, or None if the verdict is withheld."""
    if design.why_withheld():
        return None
    return find_effects(design, np.random.default_rng(seed), relabellings)


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def each(function, *arguments):
    """As `map`, on all cores."""
    calls = (joblib.delayed(function)(*own) for own in zip(*arguments, strict=True))
    return joblib.Parallel(n_jobs=-1)(calls)


def patients_for_power(power_at, sizes):
    """By interpolation on a log scale between the sizes on either side of 80%."""
    found = []
    for size in sizes:
        found.append(power_at(size))
        if found[-1] >= 0.8:
            return float(np.exp(np.interp(0.8, found[-2:], np.log(sizes[: len(found)][-2:]))))
    return np.inf
