"""Who left a trial early, and how much their missing visits could change its result."""

import numpy as np
import pandas as pd

from bids_msresponse.cohort.schema import PATIENT_KEY
from bids_msresponse.stats.designs.randomised.arms import Arms
from bids_msresponse.stats.records import Effect
from bids_msresponse.stats.study import Study

PLANNED_END_CENTILE = 0.75
"""Of the patients' last visits. It finds the planned end unless three quarters drop out."""
COMPLETE_SHARE = 0.85
"""Of the planned follow-up. It allows for the window around the last visit."""


def dropouts(table: pd.DataFrame, study: Study, arms: Arms) -> pd.DataFrame:
    """Return `dropouts.tsv`, which counts everyone in `table` who has an arm.

    `missing_share` is the share of an arm's planned follow-up that came after its patients' last
    usable visits.
    """
    everyone = table.reindex(columns=[*PATIENT_KEY, "arm", "years_on_treatment"])
    patients = everyone.dropna(subset="arm").groupby(PATIENT_KEY).first()
    admitted = pd.MultiIndex.from_frame(study.panel.patients)
    last = pd.Series(study.panel.years).groupby(study.panel.patient).max().set_axis(admitted)
    planned = last[last > 0].quantile(PLANNED_END_CENTILE)
    followed = last.reindex(patients.index).fillna(0).clip(0) / planned
    completed = followed >= COMPLETE_SHARE
    rows = pd.DataFrame(
        {
            "randomised": 1,
            "analysed": patients.index.isin(admitted[study.periods.patient]),
            "completed": completed,
            "dropped_out": ~completed,
            "stopped_treatment": patients["years_on_treatment"] < COMPLETE_SHARE * planned,
            "missing_share": (1 - followed).where(~completed, 0),
        }
    )
    by_arm = rows.groupby(patients["arm"].str.casefold()).sum()
    by_arm = by_arm.loc[[name.casefold() for name in arms.names]].set_axis(arms.names)
    by_arm["missing_share"] /= by_arm["randomised"]
    return by_arm.assign(planned_years=planned).rename_axis("arm").reset_index()


def tipping_points(effects: list[Effect], dropouts: pd.DataFrame) -> pd.DataFrame:
    """Return `tipping_points.tsv`: a delta adjustment for the treated patients' missing time.

    The analysis takes a patient's rate to go on after their last visit. Suppose instead that in an
    arm's missing share m of follow-up, damage was faster by δ times the control's rate. Then the
    slowing and its limits all fall by δ·m. The tipping point is the δ at which the limit nearer to
    0 reaches it. At δ = slowing, those who left did as the control did (jump to reference).
    """
    missing, rows = dropouts.set_index("arm")["missing_share"], []
    for effect in effects:
        (low, high), share = effect.ci, missing[effect.arm]
        if effect.slowing is None or low is None or high is None:
            continue
        nearest = float(np.clip(0, low, high))
        tipping = nearest / share if nearest and share else np.nan
        like_control = effect.slowing * (1 - share)
        rows.append((effect.end_point, effect.arm, effect.slowing, share, like_control, tipping))
    columns = ["end_point", "arm", "slowing", "missing_share", "slowing_if_like_control"]
    return pd.DataFrame(rows, columns=[*columns, "tipping_point"])
