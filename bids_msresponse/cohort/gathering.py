"""From a request's sources, exclusions and labels to the one cohort that is analysed."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from bids_msresponse.cohort import pooling, reading
from bids_msresponse.cohort.exclusions import (
    COLUMNS,
    Roster,
    read_exclusions,
    stored_exclusions,
)
from bids_msresponse.cohort.linking import with_histories
from bids_msresponse.cohort.registry import Registry
from bids_msresponse.cohort.schema import VISIT_KEY
from bids_msresponse.cohort.sources import Source, is_dataset, read_source, with_measures
from bids_msresponse.cohort.traits import own_columns
from bids_msresponse.errors import InputError
from bids_msresponse.io.folders import COHORT, EXCLUSIONS, NAME
from bids_msresponse.io.names import select_labels
from bids_msresponse.request import GroupRequest

GENERIC_NAMES = ("cohort", "group", "derivatives", NAME)


@dataclass(frozen=True, eq=False)
class Cohort:
    """What a group run starts from."""

    table: pd.DataFrame
    """The pooled cohort table. Excluded visits are in it, with that `qc_status`."""
    absent: pd.DataFrame
    """The patients and visits that have no row in it, as in `left_out.tsv`."""
    sources: list[Source]
    """In the order given."""
    exclusions: pd.DataFrame
    """All that the output folder is to store, the new ones included."""

    @property
    def synthetic(self) -> bool:
        """Whether any visit is simulated."""
        return "synthetic" in self.table and bool((self.table["synthetic"] == "yes").any())


def site_names(sources: list[Path]) -> list[str]:
    """For sources without a site column: each one's own name, or its folder's where they clash."""

    def innermost_first(source: Path) -> list[str]:
        stems = (part.split(".")[0] for part in reversed(source.parts))
        return [stem for stem in stems if stem not in GENERIC_NAMES]

    for names in zip(*map(innermost_first, sources), strict=False):
        if len(set(names)) == len(sources):
            return list(names)
    return [f"site{number + 1}" for number in range(len(sources))]


def _roster(sources: dict[str, Source], folder: Path | None) -> Roster:
    """The visits of `sources`, by name, as the exclusions stored in `folder` see them.

    Each source's are in the order of its table, then of its absent visits.
    """
    own = [name for name, source in sources.items() if folder and source.folder == folder]
    first, parts = [*own, *sources][0], []
    for name, source in sources.items():
        removed = pd.DataFrame({"participant_id": source.removed}, dtype=str)
        visits = pd.concat([source.table[VISIT_KEY], source.absent[VISIT_KEY], removed])
        unnamed = source.table["site"].isin([name, reading.DEFAULT_SITE]).all()
        sited = name not in own and not (unnamed and name == first)
        parts.append(visits.assign(source=name, first=name == first, own=name in own, sited=sited))
    return Roster(pd.concat(parts, ignore_index=True))


def _marked(table: pd.DataFrame, why: pd.Series, reason: str, status: str) -> pd.DataFrame:
    """`table`, in whose rows that have a `why` the columns `reason` and `status` say so."""
    why = why.set_axis(table.index)
    if why.isna().all():
        return table
    said = table.reindex(columns=[reason, status]).astype(str)
    return table.assign(
        **{reason: why.fillna(said[reason]), status: said[status].mask(why.notna(), "excluded")}
    )


def _excluding(
    sources: dict[str, Source], folder: Path | None, exclusions: pd.DataFrame
) -> dict[str, Source]:
    """The sources, with the visits marked to which these exclusions of `folder` apply."""
    if exclusions.empty or not sources:
        return sources
    roster, file = _roster(sources, folder), str(Path(folder or "", EXCLUSIONS))
    lines = roster.match(exclusions, stored=True)
    reasons = ("excluded: " + exclusions["reason"]).fillna("excluded")
    why = lines[~lines.index.duplicated()].map(reasons).reindex(roster.visits.index).astype(str)
    remarks = [
        f"{file} excludes {row.participant_id} at {row.site}, but this run has no such site. If "
        "the site was renamed, rename it there too."
        for row in roster.elsewhere(exclusions).itertuples()
    ]
    if folder and len(lines):
        remarks.append(f"The exclusions in {file} apply. To lift one, delete its row there.")
    marked = {}
    for name, source in sources.items():
        own, rows = why[roster.visits["source"] == name], len(source.table)
        marked[name] = replace(
            source,
            table=_marked(source.table, own.iloc[:rows], "qc_reason", "qc_status"),
            absent=_marked(source.absent, own.iloc[rows:][: len(source.absent)], "reason", "cause"),
            remarks=(*source.remarks, *remarks),
        )
    return marked


def _registry(request: GroupRequest) -> Registry | None:
    """The tables that `--treatments` and `--events` name; with one, a dataset gives the other."""
    if request.treatments is None and request.events is None:
        return None
    return Registry.read(request.treatments, request.events, request_dataset(request))


def request_dataset(request: GroupRequest) -> Path | None:
    """The BIDS dataset among the request's sources, of which there can be one."""
    given = (request.source, *request.pool)
    datasets = [source for source in given if isinstance(source, Path) and is_dataset(source)]
    if len(set(datasets)) > 1:
        raise InputError(
            f"{datasets[0]} and {datasets[1]} are both BIDS datasets, and an output folder has the "
            "measures of one. Pool the other's output folder, or its group/cohort.tsv."
        )
    return datasets[0] if datasets else None


def _read_sources(request: GroupRequest, registry: Registry | None) -> dict[str, Source]:
    """By the name that each has as a site, with its own folder's exclusions applied."""
    given = [request.source, *request.pool]
    paths = [s if isinstance(s, Path) else Path(f"site{k}") for k, s in enumerate(given, 1)]
    if len(set(paths)) < len(paths):
        raise InputError(f"{max(paths, key=paths.count)} is given twice. Give each source once.")
    if request_dataset(request) and request.out in paths:
        raise InputError(f"{request.out} has the dataset's own measures. Give each source once.")
    sources, own = dict[str, Source](), own_columns(request.analysis.named_columns)
    for name, one in zip(site_names(paths), given, strict=True):
        site = name if request.pool else reading.DEFAULT_SITE
        # Among other sources, the tables are joined once all are pooled and their sites are known.
        measures = () if sources else request.measures
        how = reading.Reading(
            site, own, timing_only=bool(measures), registry=None if request.pool else registry
        )
        source = read_source(one, request.out, how)
        source = with_measures(source, measures, how) if measures else source
        sources[name] = source
        if source.folder and source.folder != request.out:
            sources |= _excluding({name: source}, source.folder, stored_exclusions(source.folder))
    return sources


def _with_exclusions(
    sources: dict[str, Source], request: GroupRequest
) -> tuple[dict[str, Source], pd.DataFrame]:
    """The sources under the output folder's exclusions and the request's, and those together."""
    out, given = request.out, request.exclude
    stored = stored_exclusions(out) if out else pd.DataFrame(columns=COLUMNS, dtype=str)
    exclusions = stored
    if given is not None and not (out and isinstance(given, Path) and given == out / EXCLUSIONS):
        exclusions = _roster(sources, out).add(stored, read_exclusions(given))
    # The folder's own cohort table is what its exclusions left, under other labels.
    if out and any(source.file == (out / COHORT).resolve() for source in sources.values()):
        return _excluding(sources, out, exclusions.iloc[len(stored) :]), exclusions
    return _excluding(sources, out, exclusions), exclusions


def gather(request: GroupRequest) -> Cohort:
    """Read and pool the request's sources, and apply its exclusions and labels. Writes nothing."""
    registry = _registry(request)
    sources, exclusions = _with_exclusions(_read_sources(request, registry), request)
    table = pooling.pool({str(s.file or s.folder or name): s.table for name, s in sources.items()})
    if registry:
        table = with_histories(table, registry)
    absent = pd.concat((source.absent for source in sources.values()), ignore_index=True)
    if request.participant_label:
        present = pd.concat([table["participant_id"], absent["participant_id"]]).unique()
        wanted = select_labels(request.participant_label, list(present), "sub", "The cohort")
        table, absent = (t[t["participant_id"].isin(wanted)] for t in (table, absent))
    return Cohort(table, absent, list(sources.values()), exclusions)
