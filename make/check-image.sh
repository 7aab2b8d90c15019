#!/bin/sh
# Builds the image with buildah, on a Debian base made by debootstrap, and builds the demo inside it as a stranger.
# BASE_ROOTFS names a base that is unpacked already. The certificate in PIP_CERT and the folder of wheels in
# PIP_FIND_LINKS are lent to the build, not stored. PyTorch's own index is used only if TORCH_INDEX names it.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM
storage="--storage-driver=vfs --root=$scratch/storage --runroot=$scratch/run"

if [ -z "${BASE_ROOTFS:-}" ]; then
    BASE_ROOTFS=$scratch/base
    debootstrap --variant=minbase bookworm "$BASE_ROOTFS" >"$scratch/debootstrap.log"
fi
base=$(buildah $storage from scratch)
buildah $storage add --quiet "$base" "$BASE_ROOTFS" /
buildah $storage config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    ${PIP_CERT:+--env PIP_CERT=/run/ca.crt} ${PIP_FIND_LINKS:+--env PIP_FIND_LINKS=/run/wheels} "$base"
buildah $storage commit --quiet --rm "$base" localhost/base

BASE_IMAGE=localhost/base TORCH_INDEX=${TORCH_INDEX:-} sh make/build-image.sh \
    buildah $storage build --isolation chroot --pull-never \
    ${PIP_CERT:+--volume "$PIP_CERT:/run/ca.crt:ro"} ${PIP_FIND_LINKS:+--volume "$PIP_FIND_LINKS:/run/wheels:ro"}
echo "The image takes $(buildah $storage images --format '{{.Size}}' "$IMAGE" | xargs)."

install -d -o 1234 -g 1234 "$scratch/out"
container=$(buildah $storage from --pull-never "$IMAGE")
buildah $storage run --isolation chroot --user 1234:1234 --volume "$scratch/out:/work" "$container" \
    edgetpu-pipeline build-edgetpu

[ "$(stat -c %u "$scratch"/out/build/*/report.json)" = 1234 ]
echo "The image builds, and so does the demo inside it."
