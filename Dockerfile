# The whole toolchain. See docs/container.md for the build arguments.
# An image that holds the Edge TPU compiler is for your own use: its licence forbids passing it on.
ARG BASE_IMAGE=debian:12.11-slim
FROM ${BASE_IMAGE}

# Debian 12 fixes the releases, and the stars let its security updates in.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        "ca-certificates=20*" "libusb-1.0-0=2:1.0.*" "openssh-client=1:9.2*" "python3-venv=3.11.*" \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 pipeline \
    && install --directory --owner pipeline /work

# The dependencies come first, with empty stand-ins for files that the package only carries, so that a change
# to anything else does not install them again.
WORKDIR /opt/edgetpu-pipeline
ENV PATH=/opt/venv/bin:$PATH
COPY pyproject.toml constraints.txt ./
COPY pipeline/edgetpu_pipeline/version.py pipeline/edgetpu_pipeline/
COPY make/install.py make/
ARG EXTRAS=all
ARG TEST_TOOLS=yes
ARG TORCH_INDEX
RUN touch README.md Dockerfile \
    && python3 -m venv /opt/venv \
    && PIP_NO_CACHE_DIR=1 python make/install.py "$EXTRAS${TEST_TOOLS:+,dev}"

COPY pipeline pipeline
COPY models models
COPY representative_data representative_data
RUN python -m compileall -q pipeline && chmod -R a+rX .

ARG WITHOUT_COMPILER=""
ARG ACCEPT_COMPILER_LICENCE=""
ARG COMPILER_URL=""
ARG COMPILER_SHA256=""
# The brackets make the archive optional.
COPY constraints.txt compiler-archiv[e] /tmp/compiler/
RUN if [ "$WITHOUT_COMPILER" != yes ]; then \
        from="$COMPILER_URL"; \
        if [ -f /tmp/compiler/compiler-archive ]; then from=/tmp/compiler/compiler-archive; fi; \
        if [ "$ACCEPT_COMPILER_LICENCE" != yes ]; then \
            echo "Give ACCEPT_COMPILER_LICENCE=yes or WITHOUT_COMPILER=yes: see docs/container.md." >&2; exit 2; \
        fi; \
        EDGETPU_PIPELINE_CACHE=/opt edgetpu-pipeline install-compiler --accept-licence \
            ${from:+"--source=$from"} ${COMPILER_SHA256:+"--sha256=$COMPILER_SHA256"} \
        && chmod -R a+rX /opt/compiler; \
    fi \
    && rm -r /tmp/compiler

# Any user may run the image, with or without a home folder.
ENV PATH=$PATH:/opt/compiler \
    EDGETPU_PIPELINE_CACHE=/tmp/edgetpu-pipeline \
    KERAS_HOME=/tmp/keras \
    LANG=C.UTF-8
USER 1000:1000
WORKDIR /work
CMD ["edgetpu-pipeline", "--help"]
