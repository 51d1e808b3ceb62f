"""Segmentation and change, on people whom the measured network or atlas never saw."""

from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.common import COMMAND, report, run_parts, timed
from bids_msresponse.imaging.lesions import TOUCHING, find_lesions
from bids_msresponse.imaging.network import Network
from bids_msresponse.imaging.parcellation import resample_labels
from bids_msresponse.imaging.patient import ExaminedVisit, fit_patient, place_visits
from bids_msresponse.imaging.quality import Quality
from bids_msresponse.imaging.volume import Volume, average_onto, resample, smooth
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume, write_volume
from bids_msresponse.io.names import visit_stem
from bids_msresponse.simulate.acquisition import add_bias_and_noise, random_pose, slab_average
from bids_msresponse.simulate.dataset import padded
from bids_msresponse.simulate.scans import lesion_balls, shrinking
from training import raters
from training.split import FOLDS, HELD_OUT_ANATOMY

VENTRICLES = (4, 11, 49, 50, 51, 52)
LARGE = (
    "thalamus|caudate|putamen|pallidum|hippocampus|brain_stem|white_matter|exterior|vol_lateral_v"
)
CSF, THALAMUS = 46, (59, 60)
RESCANNED = ("1003", "1004")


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


def change_in(out, name):
    """Each measure's change from the first visit to the second, in per cent."""
    table = pd.read_csv(out / f"sub-{name}/sub-{name}_fingerprints.tsv", sep="\t").filter(
        regex="^vol_|_ml$"
    )
    return 100 * np.log(table.iloc[1] / table.iloc[0])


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


def _patients(args, datasets):
    """Each rated visit: its name, fold, scans, and lesions by the network that never saw it."""
    pretrained = resources.pretrained(2)
    for name in raters.rated_visits(args.data, datasets):
        (fold,) = (k for k, names in enumerate(FOLDS) if name.startswith(names))
        visit, network = raters.load_visit(args.data, name), pretrained.lesion_networks[fold]
        yield name, fold, visit, find_lesions(visit, pretrained.priors, [network])


def lesions(args):
    """lesion Dice of the one network that never saw the patient, or the site"""
    for dataset in ("ms-thick-slice", "ms-followup", "ms-isotropic"):
        scores = []
        for name, _, visit, found in _patients(args, dataset):
            rated = raters.rated_mask(args.data, name, raters.LESIONS, visit)
            scores.append(dice(resample(found, rated.grid, nearest=True).data, rated.data))
        report(dataset, mean=np.mean(scores), lowest=min(scores), each=np.round(scores, 2).tolist())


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
    report(
        "9 patients", mean=np.mean(scores), lowest=min(scores), each=np.round(scores, 2).tolist()
    )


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


def change(args):
    """rescans as second visits: as they are, with known atrophy, with new contrast, and reversed"""
    root = args.work / "change"
    for person in RESCANNED:
        (first, _), (second, labels) = (labelled(args, person, session) for session in (1, 2))
        losses = {
            "global": 0.01 * ~np.isin(labels.data, (0, CSF, *VENTRICLES)),
            "thalamus": 0.03 * np.isin(labels.data, THALAMUS),
        }
        later = {"rescan": second} | {
            n: resample(second, second.grid, shrinking(labels.with_data(x)))
            for n, x in losses.items()
        }
        for mm in (1, 6):
            for case, scan in later.items():
                write_visits(
                    root,
                    f"{person}{case}{mm}",
                    [{"T1w": thickened(first, mm, 1)}, {"T1w": thickened(scan, mm, 2)}],
                )
        other = add_bias_and_noise(
            first.with_data(first.data**1.25), 0.1, 0, np.random.default_rng(0)
        )
        write_visits(
            root,
            f"{person}contrast",
            [{"T1w": thickened(first, 3, 1)}, {"T1w": thickened(other, 6, 2)}],
        )
    write_visits(
        root, "reversed", [{"T1w": thickened(second, 6, 2)}, {"T1w": thickened(first, 6, 1)}]
    )
    out = participant(args, root)
    for person in RESCANNED:
        for mm in (1, 6):
            rescan, overall, local = (change_in(out, f"{person}{case}{mm}") for case in later)
            recovered = (rescan - local).filter(like="thalamus").mean() / -np.log(0.97) / 100
            large = rescan.filter(regex=LARGE).abs().median()
            report(
                f"sub-{person} at {mm} mm",
                median_regional=rescan.filter(like="vol_").abs().median(),
                large_structures=large,
                over_recovery=large / recovered,
                brain=rescan["brain_ml"],
                recovered_overall=(rescan - overall)["brain_ml"] / -np.log(0.99) / 100,
                recovered_thalamus=recovered,
                others_moved=(rescan - local).filter(regex="^vol_(?!thal)").abs().median(),
                icv=overall["icv_ml"],
            )
        report(
            f"sub-{person} contrast, bias and 3 to 6 mm",
            brain=change_in(out, f"{person}contrast")["brain_ml"],
        )
    gap = change_in(out, "reversed") + change_in(out, f"{RESCANNED[-1]}rescan6")
    report("reversed order", largest_difference=gap.abs().max())


def _with_lesions(scans, white, rng):
    """Ten lesions of 0.1 to 0.5 ml, painted at 1 mm and averaged into the scans' own slices."""
    balls = lesion_balls(white, np.cbrt(rng.uniform(100, 500, 10) * 3 / 4 / np.pi), rng)
    mask, painted = smooth(white.with_data(np.any(balls, axis=0)), 0.5), {}
    for suffix, gain in (("T1w", -0.2), ("FLAIR", 0.6)):
        scan = scans[suffix]
        painted[suffix] = scan.with_data(
            scan.data * (1 + gain * average_onto(mask, scan.grid).data)
        )
    return painted, [white.with_data(ball) for ball in balls]


def new_lesions(args):
    """ms-longitudinal, whose scans no network saw: as it is, and a first visit scanned anew"""
    source, root, inserted = args.data / "ms-longitudinal", args.work / "lesion-change", {}
    real = participant(args, source)
    for person in ("01", "12"):
        first, second = (visit_stem(f"sub-{person}", f"ses-{k}") for k in (1, 2))
        expert = array(source / f"derivatives/expert/{second}_desc-change_mask.nii.gz") > 0
        new = array(real / f"{second}_desc-newlesions_mask.nii.gz") > 0
        report(
            f"sub-{person} against the mask of growth and shrinkage",
            dice=dice(new, expert),
            inside=expert[new].mean(),
        )

        between = change_in(real, person)
        regional = between.filter(like="vol_").abs().median()
        report(f"sub-{person} as it is", brain=between["brain_ml"], median_regional=regional)

        scans = {
            suffix: read_volume(source / f"{first}_{suffix}.nii.gz") for suffix in ("T1w", "FLAIR")
        }
        regions, old = (
            read_volume(real / f"{first}_{n}.nii.gz")
            for n in ("atlas-neuromorphometrics_dseg", "label-L_mask")
        )
        fine, rng = regions.grid.respaced(1.0), np.random.default_rng(int(person))
        white = np.isin(resample(regions, fine, nearest=True).data, (44, 45)) & (
            smooth(resample(old, fine), 2).data < 0.01
        )
        painted, inserted[person] = _with_lesions(scans, Volume(white, fine.affine), rng)
        pose = random_pose(fine, 3, 1.5, rng)

        def anew(images, spacing=None, power=1.0, pose=pose):
            rng = np.random.default_rng(1)
            cut = {k: slab_average(v, spacing or v.grid.spacing, pose) for k, v in images.items()}
            return {
                k: add_bias_and_noise(
                    v.with_data(v.data**power), 0.08, 0.01 * v.data.max() ** power / 3, rng
                )
                for k, v in cut.items()
            }

        write_visits(root, f"{person}same", [scans, anew(scans)])
        write_visits(root, f"{person}inserted", [scans, anew(painted)])
        write_visits(root, f"{person}contrast", [scans, anew(scans, [0.9, 0.9, 6.0], 1.25)])
    out = participant(args, root)
    for person, balls in inserted.items():
        new = read_volume(
            out / f"{visit_stem(f'sub-{person}inserted', 'ses-2')}_desc-newlesions_mask.nii.gz"
        )
        components, count = ndimage.label(new.data, TOUCHING)
        hits = [set(components[average_onto(ball, new.grid).data > 0.1]) - {0} for ball in balls]
        grey = (change_in(out, f"{person}inserted") - change_in(out, f"{person}same")).filter(
            regex="^vol_(?!.*(white|ventricle|stem))"
        )
        report(
            f"sub-{person} with 10 inserted",
            found=sum(map(bool, hits)),
            false=count - len(set().union(*hits)),
            grey_median=grey.abs().median(),
            grey_largest=grey.abs().max(),
        )
        contrast = change_in(out, f"{person}contrast")
        report(
            f"sub-{person} contrast, bias and 6 mm",
            brain=contrast["brain_ml"],
            lesion_volume=contrast["lesion_ml"],
        )


def folders(parser):
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    parser.add_argument("work", type=Path, help="a folder for derived scans and outputs")


if __name__ == "__main__":
    run_parts(__doc__, [lesions, ventricles, regions, change, new_lesions], folders)
