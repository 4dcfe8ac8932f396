#!/bin/sh
# Installs the last commit as users do, with an empty pip cache, and runs examples from each install.
# PYTHON and FC choose the versions. Arguments go to each build, as in -Csetup-args=-Dbuilds=avx2.
set -eu
clone=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PIP_CACHE_DIR="$work/pip" PLANKTUNE_CACHE="$work/cache"

environment() { echo "== $1" && "${PYTHON:-python3}" -m venv "$1"; }
without_compiler() (
  PATH="$work/$1/bin"
  shift
  unset FC CC
  "$@"
)
main_job() {
  without_compiler "$1" planktune example mesocosm --output "$1/results"
  test -s "$1/results/report.html"
  # Users' own equations and cards need no compiler either. The rest do, and need the Fortran that is installed.
  without_compiler "$1" planktune example own_equations
  without_compiler "$1" planktune example own_card
  "$1/bin/planktune" example desolve
  "$1/bin/planktune" new "$1/tank"
  { echo 'compiler = "gfortran"' && cat "$1/tank/model.toml"; } >"$1/tank/gfortran.toml"
  "$1/bin/planktune" check "$1/tank/gfortran.toml"
}

environment builder
builder/bin/pip install --quiet build
builder/bin/python -m build --quiet --outdir dist "$@" "$clone" # the sdist, and then the wheel from that alone

environment wheel
without_compiler wheel pip install --quiet --no-compile dist/*.whl
find wheel/lib/*/site-packages/planktune -name '*.so' -exec objdump -p {} + >headers
if grep -E 'NEEDED +lib(gfortran|gomp|quadmath)' headers; then
  echo "The wheel needs these libraries of the compiler." >&2
  exit 1
fi
main_job wheel

environment git
git/bin/pip install --quiet --upgrade pip
git/bin/pip install --quiet --no-compile "$@" "git+file://$clone@$(git -C "$clone" rev-parse HEAD)"
main_job git
echo "Both installs ran the examples."
