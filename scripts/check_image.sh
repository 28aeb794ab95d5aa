#!/usr/bin/env bash
# Builds images with buildah, as root and with no Docker engine, and runs them.
# Its arguments are targets of the Dockerfile. Without BASE it makes a Debian base with debootstrap.
set -euo pipefail

export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=${STORAGE_DRIVER:-vfs}
base=${BASE:-localhost/tailwise-base}

if [ -z "${BASE:-}" ] && ! buildah inspect --type image "$base" &>/dev/null; then
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root/base"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$root/base" /
  buildah commit --quiet --rm "$container" "$base"
fi

# The build trusts what this machine trusts, and BUILD_OPTIONS may lend it more, such as a pip.conf.
certificates=/etc/ssl/certs/ca-certificates.crt
for target in "${@:-cpu}"; do
  # shellcheck disable=SC2086
  buildah bud --format docker --build-arg "BASE=$base" --build-arg "EXTRAS=${EXTRAS:-}" \
    --target "$target" --tag "localhost/tailwise-$target" \
    --volume "$certificates:$certificates:ro" ${BUILD_OPTIONS:-} .
done

# In a network of its own, with loopback alone.
unshare --mount --net sh -c 'ip link set lo up && exec python -m scripts.run_images "$@"' - "${@:-cpu}"
