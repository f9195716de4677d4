#!/usr/bin/env bash
# Installs the last commit into fresh environments, from a wheel and from a git URL, and trains and predicts with each.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$project" clone
for way in wheel git; do
    "${PYTHON:-python3}" -m venv "$way"
    source="git+file://$project"
    if [ "$way" = wheel ]; then
        "$way/bin/pip" wheel --quiet --no-deps --wheel-dir dist ./clone
        source=$(echo dist/atomnn-*.whl)
    fi
    "$way/bin/pip" install --quiet --constraint clone/constraints.txt "$source"
    "$way/bin/atomnn" train clone/data/alloy_train.traj -o "run-$way" --epochs 2
    "$way/bin/atomnn" predict "run-$way/model.safetensors" clone/data/alloy_test.traj -o "$way.xyz"
done
cmp wheel.xyz git.xyz
echo "Both installs train and predict, and agree."
