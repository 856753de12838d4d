#!/bin/sh
# Serves a small model that can call tools, on loopback, until interrupted.
#
# Usage: run.sh [PORT]        PORT is 18431 by default; THREADS (1) and CTX (8192) tune the server.
#
# The first run installs llama.cpp with micromamba, downloads the model (705 MB) and converts it,
# all under target/local-model, or under OUTBOARD_LOCAL_MODEL_DIR.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
folder=${OUTBOARD_LOCAL_MODEL_DIR:-$here/../../target/local-model}
model=ibm-granite/granite-4.0-350m
weights=granite-350m-q8.gguf
mkdir -p "$folder"
cd "$folder"

if [ ! -x llama/bin/llama-server ]; then
  if ! command -v micromamba >/dev/null; then
    echo "run.sh: micromamba is needed to install llama.cpp; install it, then run this again" >&2
    exit 1
  fi
  micromamba create -y -p "$PWD/llama" -c conda-forge 'llama.cpp=*=cpu*'
fi

if [ ! -f $weights ]; then
  python3 -m venv venv
  venv/bin/pip install -q huggingface_hub==2.8.0 gguf==0.19.0 numpy==2.4.6
  venv/bin/hf download $model config.json model.safetensors tokenizer.json chat_template.jinja --local-dir hf/$model
  venv/bin/python "$here/to_gguf.py" hf/$model partial.gguf
  mv partial.gguf $weights
fi

exec env -i llama/bin/llama-server -m $weights --alias granite --jinja --offline \
  --host 127.0.0.1 --port "${1:-18431}" -t "${THREADS:-1}" -c "${CTX:-8192}" -np 1 --cache-ram 0 --temp 0
