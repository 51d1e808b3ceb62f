"""Made-up sidecars, and the real ones of the public data."""

import json

from tests.helpers import DATA

MPRAGE = {
    "Manufacturer": "Siemens",
    "ManufacturersModelName": "Prisma",
    "DeviceSerialNumber": "66012",
    "StationName": "AWP66012",
    "MagneticFieldStrength": 3,
    "SoftwareVersions": "syngo MR E11",
    "MRAcquisitionType": "3D",
    "SeriesDescription": "t1_mprage_sag",
    "ScanningSequence": "GR\\IR",
    "SequenceVariant": "SK\\SP\\MP",
    "SequenceName": "*tfl3d1_16ns",
    "PulseSequenceDetails": "%SiemensSeq%\\tfl",
    "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND", "NORM"],
    "ReceiveCoilName": "HeadNeck_64",
    "RepetitionTime": 2.3,
    "EchoTime": 0.00298,
    "InversionTime": 0.9,
    "FlipAngle": 9,
}


def write_visit(root, patient, session, **sidecars):
    """Writes each sidecar, given by the end of its name, beside an empty image. Their paths."""
    folder = root / f"sub-{patient}/ses-{session}/anat"
    folder.mkdir(parents=True, exist_ok=True)
    images = [folder / f"sub-{patient}_ses-{session}_{ending}.nii" for ending in sidecars]
    for image, sidecar in zip(images, sidecars.values(), strict=True):
        image.touch()
        image.with_suffix(".json").write_text(json.dumps(sidecar))
    return images


def real_sidecars(name):
    """Each one's suffix and content, from `hospital` or `travelling-heads`."""
    lines = (DATA / "sidecars" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [
        (record["file"].removesuffix(".json").split("_")[-1], record["sidecar"])
        for record in map(json.loads, lines)
    ]
