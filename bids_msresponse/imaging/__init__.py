"""From images to images and numbers. Knows neither BIDS nor files.

`visit.prepare_visit` and `lesions.find_lesions` treat one visit alone. `patient.fit_patient` fits
a patient's visits together, and `fingerprint.fingerprint` reads each visit's measures from the fit.

Spaces
------
template
    ICBM 2009a symmetric, in which `template.GRID` lies.
visit
    The world of the file of a visit's first scan, in the order of `contrasts.CONTRASTS`.
patient
    The patient's head, affinely aligned to the template. Visits lie in it rigidly, and the mean
    anatomy is their average there.

A constant whose comment gives a reason but no source is a design choice of this package, and is
not from the literature. `benchmarks.accuracy` measures them all together. Changing one changes the
measures, and so needs a new format version.
"""
