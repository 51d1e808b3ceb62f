import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bids_msresponse import api
from tests.helpers import cohort

SOURCE = {"effect": 0.8, "affected": 0.5, "upgrades": 0.4}


@pytest.fixture(scope="module")
def trained():
    return api.analyse(cohort(patients=120, **SOURCE), primary_only=True, splits=20)


def test_a_saved_model_does_as_well_on_new_patients(trained, tmp_path):
    api.save_model(trained.model, tmp_path / "model.json")
    scores = api.score(cohort(1, patients=300, **SOURCE), api.load_model(tmp_path / "model.json"))
    assert roc_auc_score(scores.period == "post", scores.score) == pytest.approx(
        trained.summary["primary"]["auc"], abs=0.05
    )
    assert "sub-" not in (tmp_path / "model.json").read_text()


def test_one_patient_scores_the_same_alone(trained):
    table = cohort(1, missing=0.05, **SOURCE)
    alone = api.score(table[table.participant_id == "sub-00001"], trained.model)
    pd.testing.assert_frame_equal(alone, api.score(table, trained.model).head(2))


def test_limits_narrow_with_follow_up_and_widen_with_an_unseen_scanner(trained):
    def post(table):
        return api.score(table, trained.model).iloc[-1]

    short, long = (cohort(1, patients=1, visits=v) for v in ((0.1, 0.4, 0.7, 1), (0.1, 1, 2, 3)))
    moved = long.assign(scanner=[*long.scanner[:2], "new", "new"])
    stepped = moved.copy()
    stepped.loc[2:, moved.filter(like="vol_").columns] *= 1.05
    assert post(long).high - post(long).low < (post(short).high - post(short).low) / 2
    assert post(moved).high - post(moved).low > 1.5 * (post(long).high - post(long).low)
    assert post(stepped).score == pytest.approx(post(moved).score, abs=1e-3)
    assert post(stepped.iloc[[0, 3]]).score == 0
    assert "undetermined" in post(stepped.iloc[[0, 3]]).note


def test_a_model_of_another_atlas_or_format_is_refused(trained, tmp_path):
    with pytest.raises(api.InputError, match="lacks most"):
        api.score(cohort().rename(columns=lambda c: c.replace("region", "area")), trained.model)
    model = api.analyse(cohort().assign(atlas="one"), primary_only=True, splits=5).model
    with pytest.raises(api.InputError, match="atlas one"):
        api.score(cohort().assign(atlas="two"), model)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(api.InputError, match="newer format"):
        api.load_model(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("spoil", "entry"),
    [
        (lambda m: m["weights"].__setitem__(1, None), "weights: 1"),
        (lambda m: m["centre"].__setitem__(0, "0.1"), "centre: 0"),
        (lambda m: m["limit"].__setitem__(0, float("nan")), "limit: 0"),
        (lambda m: m["weights"].pop(), "one number for each measure"),
        (lambda m: m.update(visit_noise="high"), "visit_noise"),
        (lambda m: m.update(usual_precision=0), "usual_precision"),
        (lambda m: m.update(reference={}), "reference"),
        (lambda m: m["reference"].update(treated=[1.0]), "reference: treated"),
        (lambda m: m.update(design="crossover"), "design"),
        (lambda m: m.pop("sites"), "sites"),
        (lambda m: m["sites"]["unnamed"]["information"][0].__setitem__(0, -1.0), "definite"),
        (lambda m: m["sites"]["unnamed"]["offsets"].pop(), "each acquisition"),
    ],
)
def test_a_damaged_model_is_refused_with_its_entry(trained, tmp_path, spoil, entry):
    path = tmp_path / "model.json"
    api.save_model(trained.model, path)
    spoil(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(api.InputError, match=f"model.json is not a saved model .*{entry}"):
        api.load_model(path)
