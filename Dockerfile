# BASE needs Python 3.11 or later, with venv, as python3.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

COPY requirements.txt /opt/
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --no-compile -r /opt/requirements.txt \
    && find /opt/venv/lib -type d -name tests -prune -exec rm -r {} +

COPY pyproject.toml README.md LICENSE /opt/source/
COPY bids_msresponse /opt/source/bids_msresponse
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps /opt/source \
    && rm -r /opt/source \
    && useradd --create-home --uid 1000 analyst

# The image is read-only when it runs. So the demo now compiles the modules and the loops that a run
# needs, for any processor. Numba knows its sources by their times, which layers cut to seconds.
ENV PATH=/opt/venv/bin:$PATH NUMBA_CPU_NAME=generic
RUN find /opt/venv/lib/*/site-packages/bids_msresponse -name '*.py' -exec touch -d 2025-01-01 {} + \
    && NUMBA_CACHE_DIR=/tmp/caches/numba_cache_dir MPLCONFIGDIR=/tmp/caches/mplconfigdir \
        bids-msresponse-demo /tmp/demo \
    && rm -r /tmp/demo \
    && chmod -R a+rX /tmp/caches \
    && mv /tmp/caches /opt/venv/caches

USER 1000
ENTRYPOINT ["bids-msresponse"]
