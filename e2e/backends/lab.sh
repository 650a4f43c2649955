# shellcheck shell=bash
# Sourced by e2e/cluster: the single-node Kubernetes of e2e/lab, with binaries built on this machine.

lab=$root/e2e/lab/lab
# The cluster is disposable, so the chart wins over anything applied by hand.
helm_flags=(--take-ownership --force-conflicts)

backend_check() {
  if ((EUID != 0)) || ! command -v apt-get >/dev/null || [[ $(uname -m) != x86_64 ]]; then
    local missing=kind
    docker info &>/dev/null || missing="a running Docker engine"
    die "$missing is missing: without Docker and kind, the cluster needs root on x86-64 Debian"
  fi
  [[ -n ${WARREN_BIN_DIR:-} ]] || "$root/scripts/need" cargo cc
  "$lab" check
}

backend_start() { "$lab" up; }

backend_exec() { exec "$lab" exec "$@"; }

# No lab can exist where it could not have been started.
backend_stop() { ((EUID != 0)) || "$lab" down; }

# lab_image TARGET REPOSITORY: packages $state/builder, loads the image and prints its reference.
lab_image() {
  local id image
  id=$("$lab" build --quiet --build-context "builder=$state/builder" --target "$1" "$root") || return
  image=$2:${id:0:12}
  buildah tag "$id" "$image" && "$lab" load "$image" >/dev/null && buildah rmi "$image" >/dev/null && echo "$image"
}

backend_images() {
  local binaries=${WARREN_BIN_DIR:-} program
  if [[ -z $binaries ]]; then
    (cd "$root" && cargo build --locked --bin warren --bin warrenctl --bin warren-operator)
    binaries=$(cd "$root" && readlink -f "${CARGO_TARGET_DIR:-target}/debug")
  fi
  install -d -m 755 "$state/builder/out/"{data,aliases}
  for program in rabbitmq{ctl,-diagnostics,-queues,-streams,-plugins}; do
    ln -sf warrenctl "$state/builder/out/aliases/$program"
  done
  for program in warren warrenctl warren-operator; do
    [[ -x $binaries/$program ]] || die "$binaries has no program $program"
    install -m 755 "$binaries/$program" "$state/builder/out/"
  done
  broker_image=$(lab_image broker localhost/warren)
  operator_image=$(lab_image operator localhost/warren-operator)
  rm -r "$state/builder"
}
