"""Run both levels on synthetic data, with the same commands that real data take."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from bids_msresponse import cli, limits
from bids_msresponse.errors import EXIT_INPUT
from bids_msresponse.settings import END_POINTS

MARKER = "SYNTHETIC.txt"
NOTICE = "Everything in this demo is SYNTHETIC: the scans and the cohort describe no real patient."


def _make_scans(scans: Path) -> None:
    from bids_msresponse.simulate.dataset import Course, template_phantom, write_dataset

    course = Course((-2.0, 0.0), ((1.3, 1.3, 4.0),) * 2, effect=0.0)
    write_dataset(scans, [(template_phantom(), course)] * 2)


def _show_truth(scans: Path, derivatives: Path, slowings: dict[str, float]) -> None:
    import pandas as pd

    from bids_msresponse.simulate.dataset import DEEP_YEARLY_LOSS

    truth = pd.read_csv(scans / "derivatives/truth/truth.tsv", sep="\t")
    for name, made in truth.groupby("participant_id"):
        found = pd.read_csv(derivatives / f"{name}/{name}_fingerprints.tsv", sep="\t")
        loss = 1 - found["vol_thalamus_L"].iloc[-1] / found["vol_thalamus_L"].iloc[0]
        print(
            f"{name} (synthetic): lesions {found['lesion_ml'].round(1).tolist()} ml, made as "
            f"{made['lesion_ml'].round(1).tolist()}; left thalamus lost {loss:.1%}, made as about "
            f"{DEEP_YEARLY_LOSS * made['untreated_years'].max():.0%}."
        )
    made_as = "; ".join(f"{END_POINTS[name]} {share:.0%}" for name, share in slowings.items())
    print(f"The clinic's drug (synthetic) was made to slow {made_as}.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the demo in the folder that `argv` names, and return the exit status."""
    parser = argparse.ArgumentParser(prog="bids-msresponse-demo", description=__doc__)
    parser.add_argument("out", type=Path, help="a new or empty folder, or an earlier demo's")
    parser.add_argument(
        "--tables-only", action="store_true", help="only write the tables that the tutorials use"
    )
    arguments = parser.parse_args(argv)
    out = arguments.out.resolve()
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()) and not (out / MARKER).exists():
            raise FileExistsError(f"{out} holds other files")
        (out / MARKER).write_text(NOTICE + "\n")
    except OSError as error:
        print(f"error: {error}. Give the demo a new folder that you can write to.", file=sys.stderr)
        return EXIT_INPUT
    limits.confine_libraries(out)
    from bids_msresponse.simulate.examples import DRUG, write_examples

    print(f"{NOTICE}\n\nMaking tables of a clinic, a trial and a before-after study.", flush=True)
    slowings = write_examples(out)
    if arguments.tables_only:
        return 0
    scans, clinic = out / "synthetic-scans", out / "synthetic-clinic"
    derivatives, analysis = out / "derivatives", out / "analysis"
    print("Making scans of 2 patients.", flush=True)
    _make_scans(scans)
    histories = "--treatments", clinic / "treatments.tsv", "--events", clinic / "events.tsv"
    for command in (
        (scans, derivatives, "participant"),
        (clinic / "visits.tsv", analysis, "group", *histories, "--drug", DRUG.name),
    ):
        print("\n$ bids-msresponse", *command, flush=True)
        if status := cli.main(list(map(str, command))):
            return status
    print()
    _show_truth(scans, derivatives, slowings)
    print(f"\nOpen {derivatives / 'sub-01.html'} and {analysis / 'group.html'}.\n{NOTICE}")
    return 0
