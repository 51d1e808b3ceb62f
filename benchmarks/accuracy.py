"""Segmentation, on people whom the measured network or atlas never saw."""

from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import COMMAND, report, run_parts, timed
from bids_msresponse.imaging.contrasts import FLAIR, T1W, T2W
from bids_msresponse.imaging.lesions import find_lesions
from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.parcellation import resample_labels
from bids_msresponse.imaging.patient import ExaminedVisit, fit_patient, place_visits
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.sampling import resample
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume, write_volume
from bids_msresponse.io.names import visit_stem
from bids_msresponse.simulate.acquisition import random_pose, slab_average
from bids_msresponse.simulate.dataset import padded
from training import raters
from training.split import FOLDS, HELD_OUT_ANATOMY

VENTRICLES = (4, 11, 49, 50, 51, 52)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def array(path):
    return np.asanyarray(nib.load(path).dataobj)


def participant(args, dataset):
    """Outputs are kept in the work folder, so a second run only scores."""
    out = args.work / f"{dataset.name}-out"
    timed([*COMMAND, dataset, out, "participant", "--skip-bids-validator"])
    return out


def write_visits(root, name, visits):
    for number, scans in enumerate(visits, 1):
        for suffix, scan in scans.items():
            write_volume(
                scan, root / f"{visit_stem(f'sub-{name}', f'ses-{number}')}_{suffix}.nii.gz"
            )


def labelled(args, person, session):
    root, stem = args.data / "labelled-anatomy", visit_stem(f"sub-{person}", f"ses-{session}")
    labels = padded(read_volume(root / f"derivatives/expert/{stem}_dseg.nii.gz"))
    return padded(read_volume(root / f"{stem}_T1w.nii.gz")), labels.with_data(
        labels.data.astype(np.uint8)
    )


def thickened(scan, mm, seed):
    """Slabs, at an offset and tilt of their own."""
    pose = random_pose(scan.grid, 5, 3, np.random.default_rng(seed))
    return scan if mm == 1 else slab_average(scan, np.array([1.0, 1, mm]), pose)


def _held_out_lesions(visit, name):
    """The visit's fold, and its lesions by the one network that never saw it."""
    (fold,) = (k for k, names in enumerate(FOLDS) if name.startswith(names))
    pretrained = resources.pretrained(2)
    own = {
        kind: [getattr(pretrained, kind)[fold]]
        for kind in ("lesion_networks", "t2w_lesion_networks")
    }
    return fold, find_lesions(visit, replace(pretrained, **own))


def _patients(args, datasets):
    """Each rated visit: its name, fold, scans, and lesions by the network that never saw it."""
    for name in raters.rated_visits(args.data, datasets):
        visit = raters.load_visit(args.data, name)
        fold, found = _held_out_lesions(visit, name)
        yield name, fold, visit, found


def _lesion_dice(args, name, visit, found):
    rated = raters.rated_mask(args.data, name, raters.LESIONS, visit)
    return dice(resample(found, rated.grid, nearest=True).data, rated.data)


def _report_dice(label, scores):
    report(label, mean=np.mean(scores), lowest=min(scores), each=np.round(scores, 2).tolist())


def lesions(args):
    """lesion Dice of the one network that never saw the patient, or the site"""
    for dataset in ("ms-thick-slice", "ms-followup", "ms-isotropic"):
        _report_dice(
            dataset,
            [_lesion_dice(args, n, v, found) for n, _, v, found in _patients(args, dataset)],
        )


def t2w_lesions(args):
    """the same without the FLAIR, on which the raters drew"""
    for dataset in ("ms-thick-slice", "ms-isotropic"):
        scores = {(T1W, T2W): [], (T2W,): []}
        for name in raters.rated_visits(args.data, dataset):
            if (args.data / f"{name}_T2w.nii.gz").exists():
                visit = raters.load_visit(args.data, name, (T1W, FLAIR, T2W))
                for kept, own in scores.items():
                    fewer = replace(visit, scans={c: visit.scans[c] for c in kept})
                    own.append(_lesion_dice(args, name, visit, _held_out_lesions(fewer, name)[1]))
        for kept, own in scores.items():
            _report_dice(f"{dataset} from {' and '.join(kept)}", own)


def ventricles(args):
    """Dice of all four ventricles, by the folds' networks that training.tissue leaves in WORK"""
    if not (args.work / "tissue-0.onnx").exists():
        print("Not measured: the shipped network saw these patients. Run training.tissue first.")
        return
    scores = []
    for name, fold, visit, found in _patients(args, "ms-thick-slice"):
        network = Network((args.work / f"tissue-{fold}.onnx").read_bytes(), 2)
        pretrained = replace(resources.pretrained(2), tissue_network=network)
        placed = place_visits(
            {"visit": ExaminedVisit(visit, Quality(), found)}, pretrained.template
        )
        labels = fit_patient(placed, set(), resources.atlas(), pretrained).parcellation.labels
        rated = raters.rated_mask(args.data, name, raters.VENTRICLES, visit)
        drawn = resample_labels(labels.moved(placed["visit"].patient_to_visit), rated.grid)
        scores.append(dice(np.isin(drawn, VENTRICLES), rated.data))
    _report_dice("9 patients", scores)


def regions(args):
    """mean Dice over regions, for the five people left out of the atlas and the network"""
    root, truths = args.work / "regions", {}
    for person in HELD_OUT_ANATOMY:
        scan, labels = labelled(args, person, 1)
        for mm in (1, 6):
            thick = thickened(scan, mm, int(person))
            write_visits(root, f"{person}at{mm}", [{"T1w": thick}])
            truths[person, mm] = resample_labels(labels, thick.grid)
    out, indices = participant(args, root), [r.index for r in resources.atlas().regions if r.key]
    for mm in (1, 6):
        scores = []
        for person in HELD_OUT_ANATOMY:
            found = array(
                next(out.glob(f"sub-{person}at{mm}/ses-1/anat/*ses-1_atlas-*_dseg.nii.gz"))
            )
            scores.append(np.mean([dice(found == i, truths[person, mm] == i) for i in indices]))
        report(f"{mm} mm", mean=np.mean(scores), each=np.round(scores, 3).tolist())


def folders(parser):
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    parser.add_argument("work", type=Path, help="a folder for derived scans and outputs")


if __name__ == "__main__":
    run_parts(__doc__, [lesions, t2w_lesions, ventricles, regions], folders)
