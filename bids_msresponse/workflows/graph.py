"""A patient's nipype graph, and running it so that the outputs are replaced whole or not at all."""

import logging
import pickle
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numba
from nipype import Merge, Node, Workflow
from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    File,
    SimpleInterface,
    TraitedSpec,
    traits,
)

from bids_msresponse.cohort.fingerprints import forget_changes
from bids_msresponse.errors import SYSTEM_REMEDY, InputError
from bids_msresponse.io.folders import fingerprints_name, patient_outputs
from bids_msresponse.io.store import ABSENT, FileDigest, Record, digest_of
from bids_msresponse.workflows.plan import Job
from bids_msresponse.workflows.steps import examine_visit, measure_patient


@dataclass(frozen=True)
class JobResult:
    """How a patient's job ended."""

    failures: dict[str, str] = field(default_factory=dict)
    """Why, by visit; or by patient, when the whole job broke down."""
    system_fault: bool = False
    """Whether a file could not be written."""


class _StepInputs(BaseInterfaceInputSpec):
    call = traits.Any(nohash=True)
    key = traits.Str(desc="a digest of all that the result depends on, the code included")
    earlier = traits.List(File(exists=True), usedefault=True)


class _StepOutputs(TraitedSpec):
    result = File(exists=True)


class Step(SimpleInterface):
    """Calls a function with earlier steps' results. The work folder holds them as pickles."""

    input_spec, output_spec = _StepInputs, _StepOutputs

    def _run_interface(self, runtime: Any) -> Any:
        result = self.inputs.call(
            *(pickle.loads(Path(path).read_bytes()) for path in self.inputs.earlier)
        )
        self._results["result"] = str(Path(runtime.cwd, "result.pickle"))
        Path(self._results["result"]).write_bytes(pickle.dumps(result))
        return runtime


def new_workflow(name: str, folder: Path) -> Workflow:
    """An empty, silent workflow whose work and crash files stay in `folder`."""
    logging.getLogger("nipype").handlers = [logging.NullHandler()]
    logging.getLogger("nipype").propagate = False
    workflow = Workflow(name, base_dir=str(folder))
    workflow.config["execution"] |= {
        "crashdump_dir": str(folder),
        "crashfile_format": "txt",
        "stop_on_first_crash": True,
        "create_report": False,
    }
    return workflow


def on_end(tell: Callable[[str], None]) -> dict:
    """Plugin arguments that pass on the name of each node that ends."""
    return {"status_callback": lambda node, status: tell(node.name) if status == "end" else None}


def _build(job: Job, digests: dict[str, FileDigest], work: Path, staged: Path) -> Workflow:
    workflow, gather = new_workflow("patient", work), Node(Merge(len(job.visits)), "gather")
    for number, visit in enumerate(job.visits, 1):
        inputs = [(path.name, digests[path.name].sha256) for path in visit.inputs]
        step = Step(
            call=partial(examine_visit, visit, job.threads), key=digest_of(job.recipe, inputs)
        )
        workflow.connect(
            Node(step, f"visit_{digest_of(visit.name)[:8]}"), "result", gather, f"in{number}"
        )
    together = Node(Step(call=partial(measure_patient, job, staged)), "together", overwrite=True)
    workflow.connect(gather, "out", together, "earlier")
    return workflow


def _run(build: Callable[[], Workflow], work: Path, tell: Callable[[str], None]) -> dict[str, str]:
    """Run a patient's graph, and return its failures by visit.

    If it breaks on the work files of an earlier run, which may be damaged, it runs without them.
    """
    resumed = work.exists()
    try:
        build().run("Linear", on_end(tell))
    except Exception as error:
        if not resumed or "[Errno" in str(error):  # A full disk is no fault of theirs.
            raise
        shutil.rmtree(work)
        build().run("Linear", on_end(tell))
    return pickle.loads((work / "patient" / "together" / "result.pickle").read_bytes())


def _refuse_dropped(job: Job, digests: dict[str, FileDigest]) -> None:
    """Raise `InputError` if a scan that was measured, or may have been, is now an empty link."""
    unrecorded = not job.store.record().digests and job.was_measured()
    for path in (path for visit in job.visits for path in visit.inputs):
        if not path.exists() and (unrecorded or digests[path.name].sha256 != ABSENT):
            raise InputError(
                f"{path.name} was dropped, and is needed to measure the patient again. Fetch "
                "it, as with `datalad get`. Earlier results are kept."
            )


def _process(job: Job, stepping: Callable[[], None]) -> JobResult:
    numba.set_num_threads(min(job.threads, numba.get_num_threads()))
    store = job.store

    def count_step(node: str) -> None:
        if node != "gather":
            stepping()

    with store.lock():
        if job.is_current():  # Another run did the work while this one waited.
            return JobResult(store.record().failures)
        digests, key = job.digests(), job.key()
        _refuse_dropped(job, digests)
        # Runs with other output folders hold other locks, so they get other work folders.
        work = (
            job.work_dir / f"{job.participant}_{digest_of(str(job.out))[:8]}"
            if job.work_dir
            else store.work
        )
        with store.staging() as staged:
            failures = _run(partial(_build, job, digests, work, staged), work, count_step)
            scans = {
                v.session or "": [p.relative_to(job.dataset).as_posix() for p in v.scans.values()]
                for v in job.visits
            }
            record = Record(
                key,
                digests=digests,
                scans=scans,
                failures=failures,
                clinical=job.summary_digest,
                table=job.table_digest(staged),
            )
            earlier = patient_outputs(job.out, job.participant)
            store.publish(staged, record, fingerprints_name(job.participant), earlier)
        forget_changes(job.out, job.participant)
        shutil.rmtree(store.work, ignore_errors=True)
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
        # nipype wraps a step's error in its traceback, whose last line is the cause.
        text = str(error).strip() or repr(error)
        cause = text if verbose else text.splitlines()[-1].strip()
        cause = re.sub(r"^(bids_msresponse\.errors\.\w+|OSError): ", "", cause)
        if isinstance(error, OSError) or "[Errno" in cause:
            return JobResult({job.participant: f"{cause}. {SYSTEM_REMEDY}"}, system_fault=True)
        return JobResult({job.participant: cause})
