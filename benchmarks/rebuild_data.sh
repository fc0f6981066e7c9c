#!/usr/bin/env bash
# Measure the shipped pairs again, and put the results in data/. Run nothing else meanwhile.
# It takes about an hour on two cores. If it is stopped, run it again: it goes on from where it was.
#
#     benchmarks/rebuild_data.sh path/to/gsm8k.jsonl
set -euo pipefail
gsm8k=$(realpath "${1:?Give the path of gsm8k.jsonl: the first 400 test questions of GSM8K.}")
cd "$(dirname "$0")/.."
export SPECBRANCH_HOME=${MEASUREMENTS:-build/measurements}

validate() {
    local report=$1
    shift
    [ -e "$SPECBRANCH_HOME/reports/$report.json" ] ||
        .venv/bin/specbranch validate --target-device cpu:0 --draft-device cpu:1 "$@"
}

validate smollm2-135m-instruct--smollm2-1.7b-instruct--gsm8k \
    --target HuggingFaceTB/SmolLM2-1.7B-Instruct --draft HuggingFaceTB/SmolLM2-135M-Instruct --dtype bfloat16 \
    --prompts "$gsm8k" --limit 16 --profile-limit 144 --max-new-tokens 96
validate distilgpt2--gpt2--default \
    --target openai-community/gpt2 --draft distilbert/distilgpt2 --dtype float32 \
    --limit 15 --profile-limit 45 --max-new-tokens 64

rm -rf data/pairs data/reports
mv "$SPECBRANCH_HOME/pairs" "$SPECBRANCH_HOME/reports" data/
