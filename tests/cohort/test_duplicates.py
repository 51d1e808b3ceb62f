import numpy as np
import pandas as pd
import pytest

from bids_msresponse.cohort.labels import participant_key
from bids_msresponse.cohort.pooling import pool
from bids_msresponse.cohort.reading import Reading, from_frame
from bids_msresponse.errors import InputError
from tests.cohort.tables import causes, from_file, small

TABLE = small().assign(site="St Marys")
LATE = TABLE.years_from_treatment > 0
FIRST = TABLE[TABLE.participant_id == "sub-00001"]


def respelt(column, spell, rows=LATE):
    return TABLE.assign(**{column: TABLE[column].mask(rows, TABLE[column].map(spell))})


def test_a_prefix_does_not_count_and_leading_zeros_do():
    assert participant_key("sub-01") == participant_key("01") != participant_key("1")
    assert [participant_key(label) for label in ("sub-sub01", "sub-bus")] == ["sub01", "bus"]


@pytest.mark.parametrize(
    ("column", "spell"),
    [
        ("participant_id", lambda label: label[4:]),
        ("participant_id", lambda label: label.replace("sub-", "SUB_")),
        ("site", lambda _: "St. Mary's"),
        ("site", lambda _: "ST-MÁRYS"),
        ("site", lambda _: None),
    ],
)
def test_another_spelling_of_a_label_is_the_same_patient(column, spell):
    found = from_frame(respelt(column, spell), "table")
    assert (found.site.nunique(), found.participant_id.nunique()) == (1, 12)


@pytest.mark.parametrize(
    "table",
    [
        respelt("site", lambda _: "St Mary"),
        respelt("site", lambda _: "SMH"),
        respelt("site", lambda _: "St Marsy", TABLE.index == 3),
        respelt("site", lambda _: "St Mary").drop(columns=["session_id", "age"]),
        respelt("participant_id", lambda label: str(int(label[4:]))),
    ],
)
def test_a_patient_split_by_a_slip_is_refused(table):
    with pytest.raises(InputError, match="seems to be the same patient"):
        from_frame(table, "table")


def test_sites_that_number_their_patients_alike_stay_apart():
    parts = {
        site: from_frame(
            small(seed, patients=150).drop(columns="session_id").round({"age": -1}),
            site,
            Reading(site),
        )
        for seed, site in enumerate(["Site A", "Site B", "Site C"])
    }
    table = from_frame(
        pool(parts).drop(columns=["session_id", "edss", "disease_duration"]), "table"
    )
    assert table.groupby(["site", "participant_id"]).ngroups == 450


@pytest.mark.parametrize(
    "table",
    [
        pd.concat([TABLE, FIRST.assign(participant_id="00001")]),
        pd.concat([TABLE, FIRST.assign(session_id=FIRST.session_id.str[4:])]),
        pd.concat([TABLE, TABLE.tail(1)]).drop(columns="session_id"),
        pd.concat([TABLE, FIRST.assign(participant_id="MS77").round(7)]),
        pd.concat([TABLE, FIRST.head(1).assign(site="Elsewhere")]),
        pd.concat([TABLE, FIRST.assign(participant_id="MS77")]).filter(regex="_id|years|brain"),
    ],
)
def test_a_visit_or_patient_given_twice_is_refused(tmp_path, table):
    with pytest.raises(InputError, match=f"line {len(TABLE) + 2}: .* given twice"):
        from_file(tmp_path, table)


def test_a_visit_repeated_under_another_session_counts_once():
    table = pd.concat([TABLE, FIRST.head(1).assign(session_id="ses-again")])
    assert causes(table) == {len(TABLE): "repeated"}


def test_two_visits_may_share_a_day_and_coarse_measures_may_coincide():
    table = small(patients=2000, visits=(0, 0, 1)).filter(regex="participant|years|brain|vol")
    table = table.round(1).assign(brain_ml=np.round(table.brain_ml) + [0, 0.5, 0] * 2000)
    assert len(from_frame(table, "table")) == 6000
