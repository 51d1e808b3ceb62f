"""Time and memory of whole commands, beside peers and a release. Run it on an idle machine."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import ndimage, stats
from sklearn import metrics as sklearn_metrics
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from benchmarks.accuracy import dice, folders
from benchmarks.common import COMMAND, design_for, pooled_cohort, report, run_parts, timed
from bids_msresponse import api
from bids_msresponse.cohort.reading import read_cohort
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.imaging.template import GRID
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume, write_volume
from bids_msresponse.parallel import silent
from bids_msresponse.settings import Analysis
from bids_msresponse.simulate.acquisition import random_pose
from bids_msresponse.simulate.cohort import Scenario
from bids_msresponse.stats.classifiers.evaluation import classification_metrics
from bids_msresponse.stats.paper.protocol import Protocol
from bids_msresponse.stats.trials.fisher import exact_p

CORES = 2
CLINIC = Scenario(effect=0.5, upgrades=0.5, pre_years=1.2, post_years=4)
SAMSEG_OPTIONS = "--pallidum-separate --lesion --do-not-use-shape-model --lesion-mask-pattern 0 1"
SAMSEG_LESION = 99
SAMPLED_FITS = 150


def fresh(args, name):
    shutil.rmtree(args.work / name, ignore_errors=True)
    args.work.mkdir(parents=True, exist_ok=True)
    return args.work / name


def side_by_side(args, label, source, level, *flags, again=False):
    """Time a command, and the release's if there is one. Unless `again`, in an empty folder."""
    figures = {}
    for name, command in (("", COMMAND), ("release_", [args.release])):
        if command[0]:
            out = args.work / f"{name}{level}" if again else fresh(args, f"{name}{level}")
            seconds, mb = timed([*command, source, out, level, "--n-cpus", CORES, *flags])
            figures |= {f"{name}seconds": seconds, f"{name}mb": mb}
    if args.release:
        figures["ratio"] = figures["release_seconds"] / figures["seconds"]
    report(label, **figures)
    return figures["seconds"]


def group_run(args, label, sites, *flags):
    table = fresh(args, "synthetic").with_suffix(".tsv")
    pooled_cohort(sites, 7).round(5).to_csv(table, sep="\t", index=False)
    side_by_side(args, label, table, "group", *flags)


def group(args):
    """the group level on synthetic cohorts"""
    for patients in (124, 1240):
        sites = [replace(CLINIC, patients=patients)]
        group_run(args, f"{patients} patients, --primary-only", sites, "--primary-only")
        group_run(args, f"{patients} patients", sites)


def pooled(args):
    """50 sites and 12,400 patients"""
    group_run(args, "--primary-only", [replace(CLINIC, patients=248)] * 50, "--primary-only")


def python_api(args):
    """each function of the API, on small, large and wide synthetic cohorts"""
    sizes = {"60 patients": {"patients": 60}, "1,240 patients": {"patients": 1240}}
    sizes["124 patients, 1,600 measures"] = {"regions": 400}
    for label, size in sizes.items():
        path, seconds = fresh(args, "api").with_suffix(".tsv"), {}
        pooled_cohort([replace(CLINIC, **size)], 11).round(5).to_csv(path, sep="\t", index=False)

        def call(function, *arguments, seconds=seconds, **settings):
            started = time.monotonic()
            result = function(*arguments, **settings)
            seconds[function.__name__] = time.monotonic() - started
            return result

        table = call(api.read_cohort, path)
        call(api.score, table, call(api.analyse, table, primary_only=True).model)
        call(api.size_trial, table)
        report(label, **seconds)


def _plain_fit(classifier, x, y, test):
    if classifier == "svm":
        model = SVC(C=10, gamma="auto", class_weight="balanced").fit(x[~test], y[~test])
        return roc_auc_score(y[test], model.decision_function(x[test]))
    model = ExtraTreesClassifier(100, class_weight="balanced").fit(x[~test], y[~test])
    return roc_auc_score(y[test], model.predict_proba(x[test])[:, 1])


def search(args):
    """one full search of the paper's, against a sample of the same fits in scikit-learn"""
    design = design_for(read_cohort(args.data / "cohorts/effect.tsv.gz"))
    study = design.classified
    warm, protocol = (Protocol(design, Analysis(splits=n, n_cpus=CORES), silent) for n in (5, 500))
    signs, label = protocol.signs(protocol.adjusted(study.sided)), protocol.periods.treated
    warm.fit(signs, label, "")
    started = time.monotonic()
    fits = protocol.fit(signs, label, "")
    ours, theirs, total, rng = time.monotonic() - started, 0, 0, np.random.default_rng(0)
    with Parallel(CORES) as parallel:
        for classifier, fit in fits.items():
            candidates = [
                [*found.columns[:step], candidate]
                for name, found in fit.selections.items()
                for step in range(len(found.columns) + 1)
                for candidate in study.sets[name]
                if candidate not in found.columns[:step]
            ]
            jobs = [
                delayed(_plain_fit)(
                    classifier, signs[:, candidates[k]], label, rng.choice(protocol.test)
                )
                for k in rng.integers(len(candidates), size=SAMPLED_FITS)
            ]
            parallel(jobs[:10])
            started = time.monotonic()
            parallel(jobs)
            theirs += (time.monotonic() - started) / SAMPLED_FITS * len(candidates) * 500
            total += len(candidates) * 500
    report("search", fits=total, seconds=ours, scikit_learn_seconds=theirs, speedup=theirs / ours)


def seconds_of(call):
    started = time.monotonic()
    call()
    return time.monotonic() - started


def metrics(args):
    """one model's metrics over 500 splits, and 500 exact tests, against the libraries' own"""
    rng = np.random.default_rng(0)
    scores, treated = rng.standard_normal((500, 130)), rng.random(130) < 0.6
    test, tables = rng.random(scores.shape) < 0.2, rng.integers(0, 40, (500, 4)).tolist()

    def by_split():
        for score, rows in zip(scores, test, strict=True):
            sklearn_metrics.precision_recall_fscore_support(treated[rows], score[rows] > 0)
            sklearn_metrics.matthews_corrcoef(treated[rows], score[rows] > 0)

    ours = seconds_of(lambda: classification_metrics(scores, test, treated))
    report("metrics", seconds=ours, scikit_learn_seconds=seconds_of(by_split))
    report(
        "Fisher's test",
        seconds=seconds_of(lambda: [exact_p(*table) for table in tables]),
        scipy_seconds=seconds_of(lambda: [stats.fisher_exact([t[:2], t[2:]]) for t in tables]),
    )


def participant_run(args, dataset, *flags, cores=CORES):
    return timed(
        [*COMMAND, dataset, fresh(args, "participant"), "participant", "--n-cpus", cores, *flags]
    )


def visit(args):
    """one thick-slice visit, beside SAMSEG where --samseg is given"""
    root, stem = args.data / "ms-thick-slice", "sub-09/anat/sub-09"
    command = root, "participant", "--participant-label", "09"
    seconds = side_by_side(args, "one visit", *command)
    side_by_side(args, "again, with nothing to do", *command, again=True)
    side_by_side(args, "--dry-run", *command, "--dry-run", again=True)
    if args.samseg:
        scans, out = (
            [root / f"{stem}_{suffix}.nii.gz" for suffix in ("T1w", "FLAIR")],
            fresh(args, "samseg"),
        )
        theirs, mb = timed(
            [args.samseg, "-i", *scans, "-o", out, "--threads", CORES, *SAMSEG_OPTIONS.split()]
        )
        labels = nib.load(out / "seg.mgz").get_fdata()
        lesions, ventricles = (
            nib.load(root / f"derivatives/expert/{stem}_{n}_mask.nii.gz").get_fdata() > 0
            for n in ("label-L", "desc-ventricles")
        )
        report(
            "SAMSEG",
            seconds=theirs,
            mb=mb,
            ratio=theirs / seconds,
            lesion_dice=dice(labels == SAMSEG_LESION, lesions),
            ventricle_dice=dice(np.isin(labels, (4, 5, 14, 15, 43, 44)), ventricles),
        )


def fine_voxels(args):
    """one visit whose scans have 0.5 mm voxels"""
    root = fresh(args, "fine")
    for suffix in ("T1w", "FLAIR"):
        scan = read_volume(args.data / f"ms-isotropic/sub-07/anat/sub-07_{suffix}.nii.gz")
        write_volume(
            resample(scan, scan.grid.respaced(0.5)), root / f"sub-07/anat/sub-07_{suffix}.nii.gz"
        )
    seconds, mb = participant_run(args, root)
    report("0.5 mm", seconds=seconds, mb=mb)


def linked(args, name, patients, visits, suffixes=("T1w", "FLAIR")):
    """A dataset of links to the two visits of one patient."""
    root, source = fresh(args, name), (args.data / "ms-longitudinal/sub-12").resolve()
    for patient, session in np.ndindex(patients, visits):
        folder = root / f"sub-{patient}/ses-{session}/anat"
        folder.mkdir(parents=True)
        for suffix in suffixes:
            (scan,) = source.glob(f"ses-{session % 2 + 1}/anat/*_{suffix}.nii.gz")
            (folder / f"sub-{patient}_ses-{session}_{suffix}.nii.gz").symlink_to(scan)
    return root


def visits(args):
    """one patient with 2 and with 20 visits of T1w and FLAIR"""
    for count in (2, 20):
        seconds, mb = participant_run(args, linked(args, "visits", 1, count))
        disk = sum(path.stat().st_size for path in (args.work / "participant").rglob("*"))
        report(
            f"{count} visits",
            seconds_per_visit=seconds / count,
            mb=mb,
            disk_mb_per_visit=disk / count / 2**20,
        )


def patients(args):
    """two patients with five visits of T1w and FLAIR"""
    side_by_side(args, "10 visits", linked(args, "patients", 2, 5), "participant")


def added_visit(args):
    """an eleventh visit, against all eleven afresh"""
    root, out = linked(args, "added", 1, 11), args.work / "participant"
    table = out / "sub-0/sub-0_fingerprints.tsv"
    afresh, expected = participant_run(args, root)[0], table.read_bytes()
    # What a run on ten visits would have left: their work files.
    max(out.glob(".*/work/sub-0/*.npz"), key=lambda path: path.stat().st_mtime).unlink()
    shutil.rmtree(out / "sub-0")
    added, _ = timed([*COMMAND, root, out, "participant", "--n-cpus", CORES])
    report("11 visits", afresh=afresh, added=added, same_table=table.read_bytes() == expected)


def kernels(args):
    """a real patient's volumes under two of OpenBLAS's kernels, in per cent"""
    tables = []
    for kernel in ("Haswell", "Sandybridge"):
        command = [*COMMAND, args.data / "ms-longitudinal", fresh(args, "kernel"), "participant"]
        timed(
            [*command, "--participant-label", "12"], env=os.environ | {"OPENBLAS_CORETYPE": kernel}
        )
        tables.append(pd.read_csv(args.work / "kernel/sub-12/sub-12_fingerprints.tsv", sep="\t"))
    apart = (
        100
        * np.log(
            tables[0].filter(regex="^(vol_|brain_ml)") / tables[1].filter(regex="^(vol_|brain_ml)")
        )
        .abs()
        .max()
    )
    report("sub-12", brain=apart["brain_ml"], median_region=apart.median(), most=apart.max())


def resampling(args):
    """the 1 mm template onto a turned grid, against SciPy"""
    image = resources.template_t1w()
    image = image.moved(random_pose(image.grid, 10, 5, np.random.default_rng(0)))
    to_voxel = np.linalg.inv(image.affine) @ GRID.affine
    resample(image, GRID)  # Loads the compiled loop.
    report(
        "trilinear",
        seconds=seconds_of(lambda: resample(image, GRID)),
        scipy_seconds=seconds_of(
            lambda: ndimage.affine_transform(image.data, to_voxel, output_shape=GRID.shape, order=1)
        ),
    )


def cores(args):
    """two patients on one core and on two"""
    flags = args.data / "ms-thick-slice", "--participant-label", "01", "02"
    one, two = (participant_run(args, *flags, cores=n)[0] for n in (1, 2))
    report("two patients", one_core=one, two_cores=two, speedup=one / two)


def start(args):
    """planning one patient of a small and of a large dataset"""
    for patients in (2, 5000):
        flags = "--participant-label", "1", "--dry-run"
        report(
            f"{patients} patients",
            seconds=participant_run(args, linked(args, "many", patients, 2), *flags)[0],
        )


def arguments(parser):
    folders(parser)
    parser.add_argument("--samseg", type=Path, help="run_samseg, in an environment of its own")
    parser.add_argument("--release", type=Path, help="another version's bids-msresponse")


if __name__ == "__main__":
    parts = [group, pooled, python_api, search, metrics, visit, fine_voxels, visits]
    parts += [patients, added_visit, kernels, resampling, cores, start]
    run_parts(__doc__, parts, arguments)
