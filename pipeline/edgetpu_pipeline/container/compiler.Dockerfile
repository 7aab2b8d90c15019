# Runs the user's own copy of the Edge TPU compiler, which exists only for x86-64 Linux.
# The compiler's licence forbids passing it on: never push this image.
ARG BASE_IMAGE=debian:12.11-slim
FROM ${BASE_IMAGE}

COPY compiler /opt/compiler
USER 65534:65534
ENTRYPOINT ["/opt/compiler/edgetpu_compiler"]
