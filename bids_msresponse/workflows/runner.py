"""Running one patient's job, so that the outputs are replaced whole or not at all."""

import traceback
from collections.abc import Callable
from pathlib import Path

from bids_msresponse.cohort.fingerprints import forget_changes
from bids_msresponse.errors import SYSTEM_REMEDY, InputError
from bids_msresponse.io.folders import fingerprints_name, patient_outputs
from bids_msresponse.io.store import ABSENT, FileDigest, Record, digest_of
from bids_msresponse.parallel import in_threads
from bids_msresponse.workflows.job import Job, JobResult
from bids_msresponse.workflows.steps import examine_visit, measure_patient


def _refuse_dropped(job: Job, digests: dict[str, FileDigest]) -> None:
    """Raise `InputError` if a scan that was measured, or may have been, is now an empty link."""
    unrecorded = not job.store.record().digests and job.was_measured()
    for path in job.inputs:
        if not path.exists() and (unrecorded or digests[path.name].sha256 != ABSENT):
            raise InputError(
                f"{path.name} was dropped, and is needed to measure the patient again. Fetch "
                "it, as with `datalad get`. Earlier results are kept."
            )


def _work_files(job: Job, digests: dict[str, FileDigest]) -> list[Path]:
    """Where each visit's examination is kept, named by all that it depends on. Older ones go."""
    folder = job.store.work
    if job.work_dir:  # Runs with other output folders hold other locks, so they get other folders.
        folder = job.work_dir / f"{job.participant}_{digest_of(str(job.out))[:8]}"
    inputs = ([(p.name, digests[p.name].sha256) for p in visit.inputs] for visit in job.visits)
    paths = [folder / f"visit-{digest_of(job.recipe, own)[:16]}.npz" for own in inputs]
    for outdated in set(folder.glob("*visit-*.npz")).difference(paths):
        outdated.unlink()
    return paths


def _scans_by_session(job: Job) -> dict[str, list[str]]:
    """As `Record.scans`."""
    return {
        visit.session or "": [p.relative_to(job.dataset).as_posix() for p in visit.scans.values()]
        for visit in job.visits
    }


def _process(job: Job, stepping: Callable[[], None]) -> JobResult:
    store = job.store
    with store.lock():
        if job.is_current():  # Another run did the work while this one waited.
            return JobResult(store.record().failures)
        digests, key = job.digests(), job.key()
        _refuse_dropped(job, digests)
        threads_each = max(job.threads // len(job.visits), 1)
        outcomes = in_threads(
            lambda visit: examine_visit(*visit, threads_each),
            zip(job.visits, _work_files(job, digests), strict=True),
            job.threads,
            progress=lambda *_: stepping(),
        )
        with store.staging() as staged:
            failures = measure_patient(job, staged, outcomes)
            record = Record(
                key,
                digests=digests,
                scans=_scans_by_session(job),
                failures=failures,
                clinical=job.summary_digest,
                table=job.table_digest(staged),
            )
            earlier = patient_outputs(job.out, job.participant)
            store.publish(staged, record, fingerprints_name(job.participant), earlier)
        forget_changes(job.out, job.participant)
    stepping()
    return JobResult(failures)


def process_patient(
    job: Job, stepping: Callable[[], None] = lambda: None, verbose: bool = False
) -> JobResult:
    """Bring a patient's outputs up to date. Never raises: the other patients must go on.

    Parameters
    ----------
    job
        The patient's work.
    stepping
        Called after each visit, and after the joint fit.
    verbose
        Whether a failure is given with its traceback.
    """
    try:
        return _process(job, stepping)
    except Exception as error:
        if verbose:
            cause = traceback.format_exc().strip()
        else:
            cause = str(error) if isinstance(error, InputError | OSError) else repr(error)
        if isinstance(error, OSError):
            return JobResult({job.participant: f"{cause}. {SYSTEM_REMEDY}"}, system_fault=True)
        return JobResult({job.participant: cause})
