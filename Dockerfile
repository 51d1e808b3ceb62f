# BASE needs Python 3.11 or later, with venv, as python3.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

COPY requirements.txt /opt/
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --no-compile -r /opt/requirements.txt \
    && find /opt/venv/lib -type d -name tests -prune -exec rm -r {} +

COPY pyproject.toml README.md LICENSE /opt/source/
COPY bids_msresponse /opt/source/bids_msresponse
# The image is read-only when it runs, so modules that a run imports are compiled now.
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/source \
    && rm -r /opt/source \
    && NIPYPE_NO_ET=1 /opt/venv/bin/python -c "import bids_msresponse.workflows.participant, bids_msresponse.workflows.group, bids_msresponse.reports.group" \
    && useradd --create-home --uid 1000 analyst

ENV PATH=/opt/venv/bin:$PATH
USER 1000
ENTRYPOINT ["bids-msresponse"]
