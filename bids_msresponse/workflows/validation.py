"""Running the BIDS validator beside other work. This loads no library, so it can start first."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bids_msresponse.io import validator
from bids_msresponse.io.names import chosen_patients
from bids_msresponse.request import ParticipantRequest


@contextmanager
def validating(request: ParticipantRequest, patients: list[str] | None = None) -> Iterator[None]:
    """While the block runs, show what the validator says of these patients, or of the request's."""

    def validate() -> None:
        if not request.skip_bids_validator:
            names = patients or chosen_patients(request.source, request.participant_label)
            for remark in validator.remarks(request.source, names):
                print(remark, file=sys.stderr, flush=True)

    with ThreadPoolExecutor(1) as pool:
        validated = pool.submit(validate)
        yield
        validated.result()
