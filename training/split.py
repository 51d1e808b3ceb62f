"""Who is kept out of training. Fixed before any network was trained."""

# Never in the atlas, the tissue network or the lesion networks' synthetic scans.
HELD_OUT_ANATOMY = ("1003", "1004", "1012", "1107", "1116")

# Network k never sees fold k: not its scans, its masks or its lesion shapes.
# `lesion-masks` comes from the same hospital as `ms-isotropic`, and is left out with it.
FOLDS = (
    ("ms-thick-slice/sub-01", "ms-thick-slice/sub-05", "ms-thick-slice/sub-10", "ms-isotropic"),
    ("ms-thick-slice/sub-02", "ms-thick-slice/sub-07", "ms-thick-slice/sub-12", "ms-followup"),
    ("ms-thick-slice/sub-04", "ms-thick-slice/sub-09", "ms-thick-slice/sub-14"),
)

# The two patients of `ms-isotropic`, and shapes kept for inserting lesions in benchmarks.
HELD_OUT_SHAPES = ("patient07", "patient19", "patient28", "patient29", "patient30")
