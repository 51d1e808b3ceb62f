"""One synthetic head that never changes, scanned in the forms that hospitals and converters give.

It is processed as on a cluster: under an ASCII locale, with no home, from an empty folder.
"""

import os
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest

from bids_msresponse.imaging.affine_fit import affine_from
from bids_msresponse.imaging.sampling import resample, smooth
from bids_msresponse.imaging.template import Tissue
from bids_msresponse.imaging.volume import Grid, Volume
from bids_msresponse.io.images import write_volume
from bids_msresponse.simulate.acquisition import add_bias_and_noise, slab_average
from bids_msresponse.simulate.scans import shrinking
from tests.helpers import read, run

pytestmark = pytest.mark.slow

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def coordinates(volume):
    return volume.grid.points().T.reshape(3, *volume.grid.shape)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, phantom):
    folder, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    scans, tissue = (
        folder / "scans",
        resample(phantom.tissue, phantom.t1w.grid.respaced(2.0), nearest=True),
    )
    left_ventricle = (tissue.data == Tissue.VENTRICLE) & (coordinates(tissue)[0] < -3)
    warp = shrinking(smooth(tissue.with_data(-0.5 * left_ventricle), 1))
    t1w, flair = (resample(scan, scan.grid, warp) for scan in (phantom.t1w, phantom.flair))

    def scanned(scan, spacing=(1.5, 1.5, 3.0), pose=(0, 0, 0)):
        return add_bias_and_noise(
            slab_average(scan, np.array(spacing), affine_from(np.array(pose))), 0.03, 0.01, rng
        )

    _, y, z = coordinates(t1w)
    brain = resample(smooth(tissue.with_data(tissue.data > 0), 2), t1w.grid).data > 0.3
    sheared = Grid(
        t1w.grid.shape, affine_from(np.array([0, 0, 0, 9, -6, 7, 0, 0, 0, 2, -2, 2])) @ t1w.affine
    )
    whole, oblique = scanned(t1w), resample(smooth(t1w, 0.5), sheared.respaced(1.7))
    forms = {
        "clean": whole,
        "defaced": scanned(t1w.with_data(t1w.data * (y - 1.2 * z < 95))),
        "stripped": scanned(t1w.with_data(t1w.data * brain), (3.0, 1.5, 1.5)),
        "notop": whole.with_data(whole.data * (coordinates(whole)[2] < 58)),
        "nobottom": Volume(whole.data[:, :, 14:], whole.affine @ affine_from(np.array([0, 0, 14]))),
    }
    for name, scan in forms.items():
        write_volume(scan, scans / f"sub-01/ses-{name}/anat/sub-01_ses-{name}_T1w.nii.gz")
    write_volume(scanned(flair), scans / "sub-01/ses-clean/anat/sub-01_ses-clean_FLAIR.nii.gz")
    odd = nib.Nifti1Image(oblique.data[..., None] - 0.2, oblique.affine, dtype=np.int16)
    (scans / "sub-01/ses-odd/anat").mkdir(parents=True)
    odd.as_reoriented([[2, 1], [0, -1], [1, 1]]).to_filename(
        scans / "sub-01/ses-odd/anat/sub-01_ses-odd_T1w.nii"
    )
    (scans / "dataset_description.json").write_text('{"Name": "synthetic", "BIDSVersion": "1.9.0"}')
    (scans / "T1w.json").write_text('{"ManufacturersModelName": "Écho", "run": 1}', "utf-8")
    (scans / "participants.tsv").write_text("participant_id\tage\nsub-01\t90\n")
    (folder / "current").mkdir()
    environment = os.environ | ASCII | {"HOME": str(folder / "absent")}
    result = run(scans, folder / "out", "participant", cwd=folder / "current", env=environment)
    assert result.returncode == 0, result.stderr
    table = read(folder / "out/sub-01/sub-01_fingerprints.tsv")
    rows = table.set_index(table.session_id.str.removeprefix("ses-"))
    return SimpleNamespace(folder=folder, result=result, rows=rows)


@pytest.mark.parametrize("form", ["defaced", "stripped", "odd"])
def test_every_form_gives_the_clean_scans_measures(awkward, form):
    """`odd` is oblique, sheared, PSR, 4D, uncompressed and in scaled integers below zero."""
    volumes = awkward.rows.filter(regex="^vol_|brain_ml")
    change = np.log(volumes.loc[form] / volumes.loc["clean"]).abs()
    assert change.notna().all()
    assert change["brain_ml"] < 0.004 and change.median() < 0.01


def test_a_stripped_scan_is_an_acquisition_of_its_own(awkward):
    assert awkward.rows.index[awkward.rows.skull_stripped == "yes"].tolist() == ["stripped"]
    assert awkward.rows.qc_scale_percent.isna().tolist() == list(awkward.rows.index == "stripped")


def test_left_stays_left(awkward):
    assert (
        awkward.rows.vol_lateral_ventricle_L > 1.15 * awkward.rows.vol_lateral_ventricle_R
    ).all()


@pytest.mark.parametrize(
    ("form", "region"),
    [("notop", "vol_precentral_gyrus_L"), ("nobottom", "vol_cerebellum_exterior_L")],
)
def test_a_region_outside_the_slab_is_missing_and_never_atrophy(awkward, form, region):
    volumes = awkward.rows.filter(regex="^vol_|brain_ml")
    change = np.log(volumes.loc[form] / volumes.loc["clean"])
    assert np.isnan(change[region]) and change.notna().mean() > 0.6
    assert change.abs().median() < 0.005 and abs(change["brain_ml"]) < 0.003


def test_no_lesions_are_zeros_and_no_flair_is_missing(awkward):
    lesions = awkward.rows.filter(regex="^disc_|^lesion_(ml|count)")
    assert (lesions.loc["clean"] == 0).all()
    assert lesions.drop(index="clean").isna().all(axis=None)


def test_accents_survive_and_nothing_is_written_beside_the_outputs(awkward):
    assert set(awkward.rows.scanner) == {"Écho"}
    assert {path.name for path in awkward.folder.iterdir()} == {"scans", "out", "current"}
    assert not list((awkward.folder / "current").iterdir())


def test_the_validators_objection_is_shown_and_stops_nothing(awkward):
    assert "at /participants.tsv" in awkward.result.stderr
