#!/bin/sh
# Builds the Dockerfile with the command given, such as `docker build`. container.mk names the variables.
set -eu

if [ "$1" != buildah ] && ! "$1" info >/dev/null 2>&1; then
    echo "error: This needs Docker or Podman, and '$1' does not answer." >&2
    echo "Install and start Docker, or give ENGINE=podman." >&2
    exit 3
fi

if [ "$WITHOUT_COMPILER" != yes ] && [ "$ACCEPT_COMPILER_LICENCE" = yes ]; then
    # The compiler exists only for amd64.
    set -- "$@" --platform linux/amd64 --build-arg ACCEPT_COMPILER_LICENCE=yes \
        --build-arg "COMPILER_URL=$COMPILER_URL" --build-arg "COMPILER_SHA256=$COMPILER_SHA256"
    if [ -n "$COMPILER_ARCHIVE" ] && ! [ "$COMPILER_ARCHIVE" -ef compiler-archive ]; then
        trap 'rm -f compiler-archive' EXIT
        trap 'exit 130' INT TERM
        cp -- "$COMPILER_ARCHIVE" compiler-archive
    fi
elif [ "$WITHOUT_COMPILER" != yes ] && [ -n "$COMPILER_URL$COMPILER_ARCHIVE" ]; then
    echo "error: The compiler is installed only with ACCEPT_COMPILER_LICENCE=yes. Its terms: docs/compiler.md." >&2
    exit 2
else
    echo "Building $IMAGE without the compiler. To add it: make image ACCEPT_COMPILER_LICENCE=yes" >&2
    set -- "$@" --build-arg WITHOUT_COMPILER=yes
fi

if [ -n "$BASE_IMAGE" ]; then
    set -- "$@" --build-arg "BASE_IMAGE=$BASE_IMAGE"
fi
if [ "${EXTRAS:-all}" != all ]; then
    set -- "$@" --build-arg "EXTRAS=$EXTRAS"
fi
if [ "${TEST_TOOLS:-}" = no ]; then
    set -- "$@" --build-arg TEST_TOOLS=
fi
if [ "${TORCH_INDEX+set}" ]; then
    set -- "$@" --build-arg "TORCH_INDEX=$TORCH_INDEX"
fi
"$@" --tag "$IMAGE" .
