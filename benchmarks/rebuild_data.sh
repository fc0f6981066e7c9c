#!/usr/bin/env bash
# Measure the shipped pairs again, put the results in data/, and write the pages that show them.
# It takes about six hours on two cores. Run nothing else meanwhile. If it is stopped, run it again: it goes
# on from where it was.
#
#     benchmarks/rebuild_data.sh FOLDER [STEP...]
#
# FOLDER holds humaneval.jsonl, gsm8k.jsonl and spec_bench.jsonl. Steps that are named run alone.
# The shipped traces and H-RAD weights are kept, and their costs timed anew. With FROM_SCRATCH=1 they are made
# again too, which takes about three hours more.
set -euo pipefail
public=$(realpath "${1:?Give the folder with humaneval.jsonl, gsm8k.jsonl and spec_bench.jsonl.}")
only=" ${*:2} "
cd "$(dirname "$0")/.."
export SPECBRANCH_HOME=${MEASUREMENTS:-build/measurements} PATH=$PWD/.venv/bin:$PATH
tasks=$SPECBRANCH_HOME/tasks recordings=$SPECBRANCH_HOME/recordings
python benchmarks/tasks.py "$public" "$tasks"
mkdir -p "$SPECBRANCH_HOME"/{done,pairs}

step() {
    local name=$1
    shift
    [[ -e $SPECBRANCH_HOME/done/$name || ($only != "  " && $only != *" $name "*) ]] && return
    echo "== $name" >&2
    "$@"
    touch "$SPECBRANCH_HOME/done/$name"
}
from_scratch() { if [[ ${FROM_SCRATCH:-} ]]; then step "$@"; fi; }
run() { specbranch "$@" --target-device cpu:0 --draft-device cpu:1 --recordings "$recordings"; }
# These limits give H-RAD over 30,000 positions to learn from.
profile() { run profile --draft "$1" --target "$2" --prompts "$tasks/mixed.jsonl" --max-new-tokens 192 "${@:3}"; }
retime() { specbranch profile --retime --pair "$pair" --limit 48 --target-device cpu:0 --draft-device cpu:1; }
trace() {
    run profile --extend --pair "$pair" --prompts "$tasks/$1.jsonl" --max-new-tokens 48 "${@:2}"
    cp -r "$SPECBRANCH_HOME/pairs" data/
}
# Every case has 20 prompts, which is the quarter of an 80-prompt file that no profile may take.
validate() {
    run validate --pair "$pair" --prompts "$tasks/$1.jsonl" --max-new-tokens 48 --limit 20 "${@:2}"
    cp -r "$SPECBRANCH_HOME/pairs" "$SPECBRANCH_HOME/reports" data/
}

small=HuggingFaceTB/SmolLM2-135M-Instruct
medium=HuggingFaceTB/SmolLM2-360M-Instruct
large=HuggingFaceTB/SmolLM2-1.7B-Instruct

pair=smollm2-135m-instruct--smollm2-360m-instruct
from_scratch small-medium profile $small $medium --dtype bfloat16 --limit 304
step small-medium-retime retime
step small-medium-mt-bench validate mt_bench --neighbours --concurrency 1,2,4,8,16

pair=smollm2-135m-instruct--smollm2-1.7b-instruct
from_scratch small-large profile $small $large --dtype bfloat16 --limit 304 --context 1280
from_scratch humaneval trace humaneval --limit 20
from_scratch humaneval-sampled trace humaneval --limit 20 --temperature 1
from_scratch cnn_dm trace cnn_dm --limit 12
step small-large-retime retime
step gsm8k-traces trace gsm8k --limit 32
step gsm8k validate gsm8k
# On a CPU the search may choose one lane, which is a chain. These are its best settings with more.
step trees validate gsm8k-trees --max-new-tokens 32 --method ar,sps,tree --lanes 3 --epsilon 0.2
step translation-traces trace translation --limit 32
step translation validate translation
step temperature-traces trace gsm8k --limit 64 --temperature 1
step temperature validate gsm8k --temperature 1
for task in mt_bench qa math_reasoning rag; do
    step "$task-traces" trace $task --limit 12
done

pair=smollm2-360m-instruct--smollm2-1.7b-instruct
from_scratch medium-large profile $medium $large --dtype bfloat16 --limit 288
from_scratch hrad-study python benchmarks/hrad_study.py $pair "$tasks/mixed.jsonl" "$recordings"
step medium-large-retime retime
step medium-large-traces trace gsm8k --limit 44
step medium-large-gsm8k validate gsm8k

pair=distilgpt2--gpt2
from_scratch gpt2 profile distilbert/distilgpt2 openai-community/gpt2 --dtype float32 --limit 224
step gpt2-retime retime
step gpt2-mt-bench validate mt_bench

step scripted env SPECBRANCH_HOME="$SPECBRANCH_HOME/scripted" python benchmarks/scripted_against_real.py "$tasks/mt_bench.jsonl"
step neighbours python benchmarks/pass_neighbours.py
step docs python -m benchmarks.write_docs
