# Sourced from the project's root: installs the tests' tools, and points voxlet at a home of its own.

missing=()
for program in espeak-ng ffmpeg haproxy chromium npm systemd-analyze; do
    command -v "$program" >/dev/null || missing+=("${program%-analyze}")
done
if ((${#missing[@]})); then
    echo "Installing ${missing[*]}" >&2
    as_root=$( ((EUID == 0)) || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

venv=$PWD/target/test-env
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt

# The NVRTC of each runtime, with which the tests compile the CUDA kernels.
nvidia=$(echo "$venv"/lib/python*/site-packages/nvidia)
export VOXLET_TEST_NVRTC=$nvidia/cuda_nvrtc/lib:$nvidia/cu13/lib

export PATH=$venv/bin:$PATH
export VOXLET_PYTHON=$venv/bin/python
export VOXLET_HOME=$PWD/target/test-home
export ORT_DISABLE_TELEMETRY=1
