"""Each design's estimand and model in words, for a draft plan and for a report's Methods.

A change to a design's code should be made here too. The manual has the same at more length.
"""

from collections.abc import Collection
from dataclasses import dataclass

from bids_msresponse.cohort.drugs import drugs_named
from bids_msresponse.settings import END_POINTS, Analysis
from bids_msresponse.stats.settling import LONGEST_STEP_YEARS


@dataclass(frozen=True)
class Methods:
    """Paragraphs in the present tense, and the model's `equations`, each on one line."""

    estimand: str
    measures: str
    model: str
    equations: tuple[str, ...]
    testing: str


def _listed(words: tuple[str, ...], last: str = "and") -> str:
    """Return `a, b and c`."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {last} {words[-1]}"


def _step(settings: Analysis) -> str:
    if not settings.rebaseline:
        return "No allowance is made for pseudoatrophy."
    text = (
        "Volumes and counts of lesions may make a step at the start of a treatment "
        f"(pseudoatrophy), complete by {settings.rebaseline:g} years. Where the visits can tell it "
        "from a slope, it is estimated and is not counted as damage."
    )
    if settings.rebaseline < LONGEST_STEP_YEARS:
        text += (
            " If volumes then fall faster on treatment, and a step over the whole first year is "
            "evident, rates are taken after that year."
        )
    return text


def _measures(settings: Analysis, columns: Collection[str] | None) -> str:
    """Describe the steps that a table with those `columns` goes through; without any, all steps."""

    def has(*prefixes: str) -> bool:
        return columns is None or any(name.startswith(prefixes) for name in columns)

    sentences = []
    if has("vol_", "brain_ml", "lesion_ml"):
        divided = "divided by intracranial volume and " if has("icv_ml") else ""
        sentences.append(f"Volumes are {divided}log-transformed.")
    if has("vol_", "disc_"):
        sentences.append("Left and right are averaged.")
    if has("scanner", "manufacturer", "field_strength", "t1w_", "flair_"):
        sentences.append(
            "Each scanner and protocol has an offset, estimated within patients with no treatment "
            "term."
        )
    if has("qc_status"):
        sentences.append("Scans that fail quality control are left out.")
    if has("days_since_steroids"):
        sentences.append("Follow-up within 30 days of steroids is left out.")
    if settings.window:
        sentences.append(f"Only visits from {settings.window} are used.")
    if has("vol_", "disc_"):
        sentences.append(
            "A regional end point is a weighted sum of regions. The weights come from the regions' "
            "mean rates and the covariance of their noise, without regard to treatment, and count "
            "no region's damage as benefit."
        )
    return " ".join([*sentences, _step(settings)])


def _testing(settings: Analysis, null: str, several_arms: bool = False) -> str:
    over = " and arms" if several_arms else ""
    decides = (
        f"The verdict rests on one family-wise p-value over all end points{over}, including "
        "a test of any pattern of change, by the min-p method"
    )
    if settings.end_point:
        decides = f"The verdict rests on {END_POINTS[settings.end_point]} alone"
        if several_arms:
            decides += ", family-wise over arms by the min-p method"
    subgroups = ""
    if settings.subgroups:
        subgroups = (
            f" Each end point is also given by {_listed(settings.subgroups)}, with a test of "
            "whether the slowing differs; these results are exploratory."
        )
    return (
        f"Each end point's studentised score statistic is compared with 9,999 {null}. {decides}, "
        f"two-sided at α = {settings.verdict_alpha:g}. The 95% intervals invert the same tests, by "
        f"Fieller's method, and are not adjusted for multiplicity.{subgroups}"
    )


def _trial(settings: Analysis, measures: str, several_arms: bool) -> Methods:
    strategy = "whether or not they went on taking it (treatment policy)"
    if settings.on_treatment:
        strategy = "while they took it (while on treatment)"
    strata = _listed(("site", *settings.strata))
    covariates = _listed(("the baseline value", "any earlier slope", *settings.covariates))
    return Methods(
        estimand=(
            "The estimand is, among all randomised patients, the share of the control arm's yearly "
            f"rate of damage that assignment to {'each' if several_arms else 'the'} treatment "
            f"prevents, {strategy}. A patient's rate is taken to go on after their last visit, and "
            "a tipping-point analysis shows how far that could be wrong."
        ),
        measures=measures,
        model=(
            "Each patient's least-squares slope is compared between arms by weighted analysis of "
            f"covariance, stratified by {strata} and adjusted for {covariates}. Small sites form "
            "one stratum. The slopes of measures with a step start after it in every arm, where "
            "the visits allow that."
        ),
        equations=(
            "slope[i] = mean[stratum[i]] + b · covariates[i] + change[arm[i]] + error[i]",
            "slowing[arm] = −change[arm] / (the control's rate)",
        ),
        testing=_testing(settings, "permutations of the arms within strata", several_arms),
    )


def _matched(settings: Analysis, measures: str) -> Methods:
    drug, other = (
        _listed(tuple(drugs_named(name)[0].name for name in names), "or")
        for names in (settings.drug, settings.other_drugs)
    )
    comparator = f"starting {other}" if other else "changing nothing"
    named = _listed(("site", "calendar time", *settings.covariates, *settings.strata))
    return Methods(
        estimand=(
            f"The estimand is the share of the yearly rate of damage that taking {drug} prevents "
            f"over 4.5 years, against {comparator}, in patients for whom both were plausible "
            "choices. It assumes that the recorded history explains who was switched."
        ),
        measures=measures,
        model=(
            f"A trial is emulated at every scan at which a patient could first start {drug} within "
            "three months. The chance p of starting is a penalised logistic regression on what was "
            "then known, as far as it is on record: relapses, steroids, EDSS, new lesions, lesion "
            f"load, earlier slopes, the current treatment, age, sex, duration, {named}. "
            "Groups are compared under overlap weights. Effects come from g-estimation of a "
            "structural nested mean model, so comparators who switch later stay in. A year on a "
            "drug counts by the activity of the disease in it."
        ),
        equations=(
            "H(t) = y(t) − y(0) − Σ over drugs (effect · dose(t) + step · started(t))",
            "Σ over time zeros w · (A − p) · residual of (slope, intercept) of H = 0",
            "slowing = 1 − (rate on the drug) / (rate under the comparator)",
        ),
        testing=_testing(settings, "random flips of one sign for each patient"),
    )


def _before_after(settings: Analysis, measures: str) -> Methods:
    return Methods(
        estimand=(
            "The estimand is the share by which the yearly rate of damage is lower after the start "
            "than before it, in patients who were seen on both sides. With no comparator, that is "
            "a change of course and not an effect of the treatment."
        ),
        measures=measures,
        model=(
            "A segmented regression gives each patient their own level and slope, and all patients "
            "one change of slope at the start. Lesion volume is taken on the scale, between linear "
            "and logarithmic, on which it changes least. The test is repeated without the six "
            "months on either side of the start, and at sham starts before it and after it. "
            "Volumes are left out if the scanner's scale, where the skull shows it, changes course "
            "at the start by more than the brain does."
        ),
        equations=(
            "y[i](t) = level[i] + slope[i] · t + offset + step · (t > 0) + change · max(t, 0) "
            "+ error",
            "slowing = −change / (the rate before the start)",
        ),
        testing=_testing(settings, "random flips of one sign for each patient"),
    )


def methods_of(design: str, settings: Analysis, columns: Collection[str] | None = None) -> Methods:
    """Return the methods of the design with that name, under those settings.

    Given the `columns` that have values in a cohort table, steps that need others are left out.
    """
    measures = _measures(settings, columns)
    if design == "matched":
        return _matched(settings, measures)
    if design == "before-after":
        return _before_after(settings, measures)
    return _trial(settings, measures, several_arms=design == "multi-arm")
