import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import f1_score, matthews_corrcoef, roc_auc_score
from sklearn.svm import SVC

from bids_msresponse import api
from bids_msresponse.stats.classifiers.evaluation import Concordance, classification_metrics
from bids_msresponse.stats.classifiers.forest import forest_scores
from bids_msresponse.stats.classifiers.splits import held_out_patients
from bids_msresponse.stats.classifiers.svm import svm_scores
from bids_msresponse.stats.periods import Periods
from tests.helpers import cohort, study_of


def problem(rows, features, splits):
    rng = np.random.default_rng(features)
    label = rng.random(rows) < 0.67
    signs = np.clip(
        np.round(rng.normal(0.6 * label[:, None] / features**0.3, 1.3, (rows, features))), -2, 2
    )
    test = np.array([rng.permutation(rows) < rows // 5 for _ in range(splits)])
    return signs.astype(np.int8), label, test


def mean_auc(scores, label, test):
    return np.mean([roc_auc_score(label[t], s[t]) for s, t in zip(scores, test, strict=True)])


@pytest.mark.parametrize("features", [1, 2, 5, 72])
def test_svm_decision_values_match_scikit_learn(features):
    x, y, test = problem(130, features, 5)
    for ours, held in zip(svm_scores(x, y, ~test, test), test, strict=True):
        model = SVC(C=10, gamma="auto", class_weight="balanced", tol=1e-6).fit(x[~held], y[~held])
        np.testing.assert_allclose(ours[held], model.decision_function(x[held]), atol=0.01)


@pytest.mark.parametrize(("rows", "features"), [(130, 1), (130, 5), (130, 40), (400, 6)])
def test_forest_matches_scikit_learn_within_its_spread_over_seeds(rows, features):
    x, y, test = problem(rows, features, 3)

    def theirs(seed):
        model = ExtraTreesClassifier(100, class_weight="balanced", random_state=seed)
        return [model.fit(x[~held], y[~held]).predict_proba(x)[:, 1] - 0.5 for held in test]

    reference = np.array([theirs(seed) for seed in range(6)])
    ours = np.array([forest_scores(x, y, ~test, test, seed) for seed in range(30)])
    aucs = [[mean_auc(s.round(9), y, test) for s in runs] for runs in (ours, reference)]
    assert abs(np.mean(aucs[0]) - np.mean(aucs[1])) <= 2 * np.std(aucs[1], ddof=1) + 1e-9
    assert np.abs(ours.mean(axis=0) - reference.mean(axis=0))[test].mean() < 0.025


def test_metrics_match_scikit_learn():
    x, y, test = problem(130, 1, 1)
    scores, rows = x.T.astype(float), np.arange(130)
    periods = Periods(rows, rows, 0 * rows, y, y, np.empty(0))
    figures, called = classification_metrics(scores, test, y), scores[test] > 0
    assert Concordance.of(scores, test, periods).auc == pytest.approx(mean_auc(scores, y, test))
    assert figures["f_score"][0] == pytest.approx(f1_score(y[test[0]], called))
    assert figures["matthews"][0] == pytest.approx(matthews_corrcoef(y[test[0]], called))


def test_every_patient_is_held_out_once_in_five_splits():
    study = study_of(cohort(shares=(0.3, 0.2, 0.4)))
    held_out = held_out_patients(study.periods, 40, 10, np.random.default_rng(0))
    assert (held_out[:5].sum(axis=0) == 1).all()
    assert (held_out.sum(axis=1) == 8).all()


@pytest.mark.parametrize("two_arm", [False, True])
@pytest.mark.parametrize("per_site", [2, 5, 9])
def test_small_sites_still_give_an_auc_a_model_and_scores(per_site, two_arm):
    table = cohort(patients=54, effect=0.9, affected=0.8, noise=0.006, two_arm=two_arm)
    table["site"] = (table.groupby("participant_id").ngroup() // per_site).map("site{}".format)
    results = api.analyse(table, primary_only=True, splits=20)
    assert results.summary["primary"]["auc"] > 0.85
    assert results.model and results.tables["scores"]["score"].notna().all()
