"""Change of volume and new lesions, on real pairs and on known deformations."""

import subprocess
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from benchmarks import heads
from benchmarks.accuracy import folders, labelled, thickened
from benchmarks.common import report, run_parts
from benchmarks.fitting import Fit, difference, examine, read_scans
from bids_msresponse.imaging.contrasts import FLAIR, T1W, T2W
from bids_msresponse.imaging.lesions import TOUCHING
from bids_msresponse.imaging.patient import ExaminedVisit, place_sound_visits
from bids_msresponse.imaging.quality import screen_visit
from bids_msresponse.imaging.sampling import average_onto, resample, smooth
from bids_msresponse.imaging.template import GRID, Tissue
from bids_msresponse.imaging.visit import prepare_visit
from bids_msresponse.imaging.volume import Volume
from bids_msresponse.io import resources
from bids_msresponse.io.images import read_volume, write_volume
from bids_msresponse.io.names import visit_stem
from bids_msresponse.simulate.acquisition import (
    add_bias_and_noise,
    random_pose,
    slab_average,
    with_motion,
)
from bids_msresponse.simulate.scans import lesion_balls
from training import raters

THREE = (T1W, FLAIR, T2W)
PAIRS = ("12", "01")  # Settings were chosen on the second.
RESCANNED, SAME_DAY = ("1004",), ("07",)  # Settings were chosen on the other rescan, of sub-1003.
SLICE_MM = 3.0
RECOVERY_HEADS, ICV_HEADS = (11, 12), range(11, 15)
WHOLE = heads.scaling, heads.flow, heads.erosion
LOCAL = heads.thalamic_focus, heads.thalamic_flow, heads.thalamic_squeeze
THALAMI = ["thalamus_L", "thalamus_R"]


def _raw(args, person, session, contrasts=THREE):
    return read_scans(
        args.data / "ms-longitudinal" / visit_stem(f"sub-{person}", f"ses-{session}"), contrasts
    )


def _pair(args, person):
    return Fit.kept(
        args.work / f"pair-{person}.pickle", lambda: [_raw(args, person, k) for k in (1, 2)]
    )


def real_pairs(args):
    """ms-longitudinal as it is, from all contrasts and from each, and one day's scans as visits"""
    for person in PAIRS:
        fit = _pair(args, person)
        first, second = fit.patient.visits.values()
        scale = second.quality.scale_percent - first.quality.scale_percent
        report(f"sub-{person}", **difference(fit.volumes()), scanner_scale=scale)
        report("  lesion volume", percent=100 * (lesion_ml(second) / lesion_ml(first) - 1))
        print(first.quality, second.quality, sep="\n")
        for contrast in THREE:
            alone = fit.refitted(*(fit.scans(k, [contrast]) for k in (0, 1)))
            report(f"  {contrast} alone", **difference(alone))
        day = fit.refitted(*(fit.scans(1, [contrast]) for contrast in THREE))["brain"]
        report("  one day's scans, against the T1w", flair=day[1] - day[0], t2w=day[2] - day[0])
        stem = f"ms-longitudinal/derivatives/expert/{visit_stem(f'sub-{person}', 'ses-2')}"
        rated = read_volume(args.data / f"{stem}_desc-change_mask.nii.gz")
        rated = rated.moved(np.linalg.inv(second.visit.to_file(FLAIR)))
        rated = resample(second.in_patient_space(rated), second.new_lesions.grid).data > 0.5
        pieces, count = ndimage.label(second.new_lesions.data, TOUCHING)
        report("  new lesions", count=count, on_rated_change=len(set(pieces[rated]) - {0}))


def scanner(args):
    """the second visit of sub-12 under a scanner's errors, against itself"""
    fit, raw = _pair(args, "12"), _raw(args, "12", 2)
    errors = heads.recalibration, heads.gradient_distortion
    spoilt = [
        {c: heads.warped(s, error(heads.offsets(s))) for c, s in raw.items()} for error in errors
    ]
    visits = [fit.scans(0), fit.scans(1), *(fit.placed(scans, 1) for scans in spoilt)]
    for contrasts in (THREE, (T1W,)):
        volumes = fit.refitted(*({c: scans[c] for c in contrasts} for scans in visits))
        for k, error in enumerate(errors, 2):
            report(f"{error.__name__}, {'+'.join(contrasts)}", **difference(volumes, k, 1))


def _synthetic(args, number):
    """A head's labels, its image, and the fit of one T1w of it."""
    labels = heads.head_labels(args.data, number)
    image = heads.painted(labels, "T1w")

    def visits():
        return [{T1W: heads.scanned(image, SLICE_MM, np.random.default_rng(number))}]

    return labels, image, Fit.kept(args.work / f"head-{number}.pickle", visits)


def _rescans(image, warps):
    """With one new set of slices, and each with its own coil and noise; the first is not warped."""
    rng = np.random.default_rng(0)
    pose = random_pose(image.grid, 4, 3, rng)
    images = [image, *(heads.warped(image, warp) for warp in warps)]
    return [{T1W: heads.scanned(own, SLICE_MM, rng, pose)} for own in images]


def recovery(args):
    """known losses within an unmoved skull, and errors that are none, in synthetic T1ws"""
    for number in RECOVERY_HEADS:
        labels, image, fit = _synthetic(args, number)
        tissue, thalami = heads.brain(labels), np.isin(labels.data, heads.THALAMUS)
        warps = {way.__name__: way(labels) for way in (*WHOLE, *LOCAL, heads.scalp_swelling)}
        for error in (heads.recalibration, heads.gradient_distortion):
            warps[error.__name__] = error(heads.offsets(labels, tissue))
        volumes = fit.refitted(
            fit.scans(0), *(fit.placed(v, 0) for v in _rescans(image, warps.values()))
        )
        report(f"head {number}, rescan", **difference(volumes))
        for k, (name, warp) in enumerate(warps.items()):
            change = volumes.iloc[k + 2] - volumes.iloc[1]
            if k < len(WHOLE):
                report(f"  {name}", recovered=change["brain"] / heads.change_percent(tissue, warp))
            elif k < len(WHOLE + LOCAL):
                report(
                    f"  {name}",
                    recovered=change[THALAMI].mean() / heads.change_percent(thalami, warp),
                )
            else:
                report(f"  {name}", **difference(volumes, k + 2, 1))


def intracranial(args):
    """intracranial volume from a synthetic T1w against the labels, and after 10% atrophy"""

    def measured(fit):
        return fit.patient.intracranial_ml * np.linalg.det(fit.patient.visits[0].patient_to_visit)

    for number in ICV_HEADS:
        labels, _, fit = _synthetic(args, number)
        true_ml = heads.intracranial(labels).sum() / 1000
        report(f"head {number}", error=100 * (measured(fit) / true_ml - 1))
        if number in RECOVERY_HEADS:
            image = heads.painted(heads.wasted(labels, 0.1), "T1w")
            later = Fit.of({T1W: heads.scanned(image, SLICE_MM, np.random.default_rng(number))})
            report("  10% atrophy", change=100 * (measured(later) / measured(fit) - 1))


def one_day(args):
    """ms-isotropic's four stripped scans of one day as separate visits, against the plain T1w"""
    for person in SAME_DAY:
        stem = args.data / f"ms-isotropic/sub-{person}/anat/sub-{person}"
        visits = [read_scans(stem, [contrast]) for contrast in THREE]
        fit = Fit.of(*visits, read_scans(Path(f"{stem}_ce-gadolinium"), [T1W]))
        for k, name in enumerate(("FLAIR", "T2w", "gadolinium"), 1):
            match = fit.patient.visits[k].quality.visit_match
            report(f"sub-{person} {name}", **difference(fit.volumes(), k), visit_match=match)


def rescans(args):
    """real stripped rescans, at 1 mm and at 6 mm with three pairs of slice offsets"""
    for person in RESCANNED:
        raw = [labelled(args, person, session)[0] for session in (1, 2)]
        fit = Fit.of(*({T1W: scan} for scan in raw))
        report(f"sub-{person} at 1 mm", **difference(fit.volumes()))
        for seed in (10, 20, 30):
            thick = (
                fit.placed({T1W: thickened(scan, 6, seed + k)}, k) for k, scan in enumerate(raw)
            )
            report("  at 6 mm", **difference(fit.refitted(*thick)))


def formats(args):
    """one real T1w in another axis order, as scaled 16-bit integers, and with noisy air"""
    path = args.data / f"ms-longitudinal/{visit_stem('sub-12', 'ses-1')}_T1w.nii.gz"
    image, rng = nib.load(path), np.random.default_rng(0)
    data = image.get_fdata(dtype=np.float32)
    noise = rng.uniform(0, 2 * np.median(data[data > 0]), data.shape).astype(np.float32)
    air = ~ndimage.binary_fill_holes(data > 0, axes=(0, 1))
    copies = {
        "axis order": image.as_reoriented([[2, 1], [0, -1], [1, 1]]),
        "number type": nib.Nifti1Image(data * 0.37, image.affine, dtype=np.int16),
        "loud air": nib.Nifti1Image(np.where(air, noise, data), image.affine),
    }
    original = Fit.of({T1W: read_volume(path)}).volumes()
    for name, copy in copies.items():
        copy.to_filename(args.work / "copy.nii")
        change = (Fit.of({T1W: read_volume(args.work / "copy.nii")}).volumes() - original).iloc[0]
        report(name, brain=change["brain"], median_region=change.drop("brain").abs().median())


def quality(args):
    """the T1w of sub-12's second visit, spoilt: why it fails, or else how far it moves"""
    fit, scan = _pair(args, "12"), _raw(args, "12", 2, [T1W])[T1W]
    data, rng, pretrained = scan.data, np.random.default_rng(0), resources.pretrained()
    wrapped = data.copy()
    wrapped[:, :50] += data[:, -50:]
    spoilt = {
        "lost slice": scan.with_data(np.delete(data, 28, axis=2)),
        "doubled slice": scan.with_data(np.insert(data, 28, data[..., 28], axis=2)),
        "wrap-around": scan.with_data(wrapped),
    } | {f"motion of {mm} mm": with_motion(scan, mm, rng) for mm in (0.5, 2)}
    first = examine(_raw(args, "12", 1, [T1W]))
    sound = fit.refitted(fit.scans(0, [T1W]), fit.scans(1, [T1W])).diff().iloc[1]
    for name, copy in spoilt.items():
        visit, alone = screen_visit(prepare_visit({T1W: copy}, pretrained.template), pretrained)
        pair = {0: first, 1: replace(first, visit=visit, quality=alone)}
        placed, qualities = place_sound_visits(pair, pretrained.template)
        report(
            name, faults=[q.faults() for q in qualities.values()], match=qualities[1].visit_match
        )
        if 1 in placed:
            change = (
                fit.refitted(fit.scans(0, [T1W]), fit.placed({T1W: copy}, 1)).diff().iloc[1] - sound
            )
            report(
                "  moves", brain=change["brain"], median_region=change.drop("brain").abs().median()
            )


def sound_scans(args):
    """the other real MS scans, which must all pass"""
    pretrained = resources.pretrained()
    for dataset in ("ms-followup", "ms-thick-slice"):
        patients = {}
        for name in raters.rated_visits(args.data, dataset):
            visit = raters.load_visit(args.data, name, THREE)
            kept, alone = screen_visit(visit, pretrained)
            if kept.scans.keys() != visit.scans.keys():
                report(name, unfit=visit.scans.keys() - kept.scans.keys())
            patients.setdefault(name.split("/")[1], {})[name] = ExaminedVisit(kept, alone, None)
        for visits in patients.values():
            for name, own in place_sound_visits(visits, pretrained.template)[1].items():
                figures = {k: getattr(own, k) for k in ("ghosting", "visit_match", "slice_gap")}
                report(name, faults=own.faults(), **figures)


def _rescanned(scans, rng):
    """In a new position, with new slices, another contrast, coil and noise."""
    pose, power = random_pose(scans[T1W].grid, 4, 1.5, rng), rng.uniform(0.8, 1.25)
    cut = {c: slab_average(s, s.grid.spacing, pose) for c, s in scans.items()}
    levels = {c: np.median(s.data[s.data > 0]) for c, s in scans.items()}
    return {
        c: add_bias_and_noise(
            s.with_data((s.data / levels[c]) ** np.float32(power)), 0.08, 0.03, rng
        )
        for c, s in cut.items()
    }


def lesion_ml(fitted):
    return fitted.lesions.data.sum() * fitted.lesions.grid.voxel_ml


def new_lesions(args):
    """a real first visit, a rescan of it, and another with 20 lesions of 0.05 to 0.2 ml inserted"""
    for person in PAIRS:
        patient, rng = _pair(args, person).patient, np.random.default_rng(int(person))
        first, scans = patient.visits[0], _raw(args, person, 1, (T1W, FLAIR))
        white = patient.anatomy.segmentation.share([Tissue.WHITE_MATTER]).data > 0.9
        white &= smooth(resample(first.lesions, GRID), 2).data < 0.01
        white = Volume(white, first.patient_to_visit @ GRID.affine)
        sizes_ml = np.geomspace(0.2, 0.05, 20)
        balls = lesion_balls(white, np.cbrt(750 * sizes_ml / np.pi), rng)
        share, painted = smooth(white.with_data(np.any(balls, axis=0)), 0.5), {}
        for contrast, gain in ((T1W, -0.2), (FLAIR, 0.6)):
            scan = scans[contrast]
            own = average_onto(share.moved(first.visit.to_file(contrast)), scan.grid).data
            painted[contrast] = scan.with_data(scan.data * (1 + gain * own))
        original, same, later = Fit.of(
            scans, _rescanned(scans, rng), _rescanned(painted, rng)
        ).patient.visits.values()
        new = later.new_lesions.moved(later.patient_to_visit)
        pieces, count = ndimage.label(new.data, TOUCHING)
        hits = [set(pieces[resample(white.with_data(b), new.grid).data > 0.1]) - {0} for b in balls]
        report(
            f"sub-{person}",
            false_in_rescan=ndimage.label(same.new_lesions.data, TOUCHING)[1],
            false_beside_inserted=count - len(set().union(*hits)),
            rescan_volume_percent=100 * (lesion_ml(same) / lesion_ml(original) - 1),
            found=sum(map(bool, hits)),
            missed_ml=[
                round(float(ml), 2) for ml, hit in zip(sizes_ml, hits, strict=True) if not hit
            ],
        )


def _niftyreg(args, fit, first, second):
    """The same volumes' changes by the Jacobian of NiftyReg's symmetric registration."""
    grid, patient = GRID.respaced(1.6), fit.patient
    paths = {
        name: args.work / f"peer-{name}.nii.gz" for name in ("a", "b", "mask", "cpp", "res", "jac")
    }
    for name, scan in (("a", first), ("b", second)):
        write_volume(average_onto(scan, grid), paths[name])
    near = smooth(resample(patient.anatomy.brain, grid), 2)
    write_volume(near.with_data(near.data > 0.05), paths["mask"])
    commands = (
        "reg_f3d -ref {a} -flo {b} -rmask {mask} -fmask {mask} -vel -ln 2 -maxit 50 -omp 1 "
        "-cpp {cpp} -res {res}",
        "reg_jacobian -ref {a} -trans {cpp} -jac {jac}",
    )
    for command in commands:
        program, *arguments = (word.format(**paths) for word in command.split())
        subprocess.run([args.niftyreg / program, *arguments], check=True, capture_output=True)
    jacobian = resample(read_volume(paths["jac"]), GRID, fill=1).data.ravel()
    sizes = patient.parcellation.sizes
    ratios = patient.parcellation.sizes_within(jacobian) / np.maximum(sizes, 1e-9)
    still = replace(patient.visits[0].change, volume_ratios=np.ones(1))
    return fit.volumes([still, replace(still, volume_ratios=ratios)])


def peer(args):
    """NiftyReg on T1w pairs, with this package's alignment, bias correction and regions"""
    if not args.niftyreg:
        print("Not measured: give --niftyreg.")
        return
    fit = _pair(args, "12")
    report("sub-12", **difference(_niftyreg(args, fit, *(fit.scans(k)[T1W] for k in (0, 1)))))
    labels, image, fit = _synthetic(args, RECOVERY_HEADS[0])
    warp = heads.flow(labels)
    same, less = (
        _niftyreg(args, fit, fit.scans(0)[T1W], fit.placed(v, 0)[T1W]).diff().iloc[1]
        for v in _rescans(image, [warp])
    )
    report(
        f"head {RECOVERY_HEADS[0]}",
        rescan_brain=same["brain"],
        rescan_median_region=same.drop("brain").abs().median(),
        flow_recovered=(less - same)["brain"] / heads.change_percent(heads.brain(labels), warp),
    )


def arguments(parser):
    folders(parser)
    parser.add_argument("--niftyreg", type=Path, help="the folder that holds reg_f3d")


if __name__ == "__main__":
    parts = [real_pairs, scanner, recovery, intracranial, one_day, rescans, formats, quality]
    run_parts(__doc__, [*parts, sound_scans, new_lesions, peer], arguments)
