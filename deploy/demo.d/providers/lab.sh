# The demo on tests/cluster/lab, which needs neither Docker nor a registry. Sourced by `demo`.
# shellcheck shell=bash disable=SC2034,SC2154

export CLUSTER_STATE=$state/lab
enter=("$lab" exec)

# check_provider BINARIES
check_provider() {
  ((EUID == 0)) || die "the lab needs root: $as_root"
  has apt-get || die "the lab needs Debian; elsewhere, use --on kind or --on k3d"
  [[ $1 ]] || has cargo || die "cargo is not on PATH; install Rust, or build first and pass --binaries target/debug"
  echo "On its first start, the lab installs containerd from Debian and Kubernetes from conda-forge."
  "$lab" install
}

build() (
  cd "$root" || exit
  cargo build --locked --bin wakegate --bin wakegate-init
  cp "${CARGO_TARGET_DIR:-target}"/debug/wakegate{,-init} "$state/bin"
)

create_cluster() {
  "$lab" up
  "$self.d/pack-busybox" "$state/busybox.tar"
  load_image "$state/busybox.tar"
}

load_image() { "$lab" load "$1"; }

delete_cluster() { "$lab" down; }
