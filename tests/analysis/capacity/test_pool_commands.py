"""The commands for data-parallel attention, separate pools and a host cache, as a shell reads them."""

import json
import os
import subprocess
from functools import cache

import pytest
import yaml

from specbranch.analysis.estimate.resolving import resolve
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.launch.flags import Launch
from specbranch.analysis.launch.starting import command_notes, command_of, router_command, takes_lengths
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.scenario.drafters import DRAFTER_NAMES
from specbranch.analysis.scenario.layout_support import layout_obstacle
from specbranch.analysis.scenario.scenario import Scenario, settings_for

RANKS = {"dp_attention": 8, "ep": 8}
WIDE = {"tp": 16, "dp_attention": 16, "ep": 16}
MTP = {"drafter": "mtp", "draft": "mtp", "settings": settings_for("sps", 2), "alpha": 0.8}
ADDRESSES = {
    "NODE_IP": "this-node",
    "HEAD_IP": "head",
    "NODE_RANK": "0",
    "HOSTFILE": "my hosts",
    "REPLICAS": "a:8200 b:8200",
    "PREFILL_REPLICAS": "a:8200 b:8200",
    "DECODE_REPLICAS": "c:8300",
}
PROGRAMS = ("vllm", "sglang", "vllm-router", "sglang-router", "trtllm-serve", "mpirun")


@cache
def plain(engine, target="DeepSeek-R1"):
    asked = {"target": target, "gpu": "H200", "tp": 8, "max_batch": 32, "max_step_tokens": 4096}
    return resolve(Scenario().changed(engine=engine, **asked, **MTP), Sources(Evidence.read([])))


def launch(engine, **layout):
    return Launch.of(plain(engine).changed(**layout))


def codes(one):
    return {note.code for note in command_notes(one)}


def value(words, flag):
    return words[words.index(f"--{flag}") + 1]


@pytest.fixture
def started(tmp_path):
    """The words that a command's program gets, after the variables that are set for NIXL."""
    for name in PROGRAMS:
        (tmp_path / name).write_text(f'#!/bin/sh\nenv | grep ^VLLM_NIXL\nprintf "%s\\n" {name} "$@"\n')
        (tmp_path / name).chmod(0o755)

    def run(command, **variables):
        environment = ADDRESSES | variables | {"PATH": f"{tmp_path}:{os.defpath}"}
        done = subprocess.run(
            ["sh", "-c", command], env=environment, cwd=tmp_path, capture_output=True, text=True, check=True
        )
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_a_plain_replica_needs_no_addresses_and_no_router(engine):
    one = launch(engine)
    assert "$" not in command_of(one) and router_command(one) is None and not codes(one)


def test_vllm_takes_the_limits_of_one_rank(started):
    words = started(command_of(launch("vllm", dp_attention=4, ep=8)))
    flags = ("tensor-parallel-size", "data-parallel-size", "max-num-seqs", "max-num-batched-tokens")
    assert [value(words, one) for one in flags] == ["2", "4", "32", "4096"]
    assert {"--enable-expert-parallel", "--enable-prefill-hold"} <= {*words}


def test_sglang_takes_the_limits_of_all_ranks(started):
    words = started(command_of(launch("sglang", **RANKS)))
    flags = ("tp-size", "attn-dp-size", "ep-size", "max-running-requests", "chunked-prefill-size")
    assert [value(words, one) for one in flags] == ["8", "8", "8", "256", "32768"]
    assert {"--enable-prefill-delayer", "--mem-fraction-static"} <= {*words}


def test_sglang_cannot_delay_prompts_without_async_scheduling():
    one = launch("sglang", **RANKS, async_scheduling=False)
    assert "delayer" not in command_of(one) and "prompts_not_held" in codes(one)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_pools_can_share_a_host_and_hold_no_prompts(engine, started):
    prefill, decode = (
        started(command_of(launch(engine, **RANKS, role=one))) for one in ("prefill", "decode")
    )
    assert value(prefill, "port") != value(decode, "port") and value(decode, "host") == "this-node"
    assert not {"--enable-prefill-hold", "--enable-prefill-delayer"} & {*prefill, *decode}
    if engine == "sglang":
        assert [value(one, "disaggregation-mode") for one in (prefill, decode)] == ["prefill", "decode"]
        return
    roles = [json.loads(value(one, "kv-transfer-config"))["kv_role"] for one in (prefill, decode)]
    assert roles == ["kv_producer", "kv_consumer"] and "VLLM_NIXL_SIDE_CHANNEL_HOST=this-node" in decode
    assert len({word for word in prefill + decode if word.startswith("VLLM_NIXL_SIDE_CHANNEL_PORT")}) == 2


def test_the_host_cache_is_divided_as_each_engine_counts_it(started):
    cached = {"dp_attention": 4, "ep": 8, "cpu_cache_gib": 400}
    assert value(started(command_of(launch("vllm", **cached))), "kv-offloading-size") == "100"
    assert value(started(command_of(launch("sglang", **cached))), "hicache-size") == "53"  # 50 GiB in GB
    for engine in ("vllm", "sglang"):
        decoding = launch(engine, role="decode", cpu_cache_gib=400)
        assert command_of(decoding) == command_of(launch(engine, role="decode"))


def test_sglang_sizes_deepseek_v4s_host_cache_by_a_ratio():
    command = command_of(Launch.of(plain("sglang", "DeepSeek-V4-Flash").changed(cpu_cache_gib=2000)))
    assert "--hicache-ratio" in command and "--hicache-size" not in command


def test_vllm_keeps_both_connectors_in_a_prefill_replica_with_a_host_cache(started):
    words = started(command_of(launch("vllm", role="prefill", cpu_cache_gib=64)))
    pools, host = json.loads(value(words, "kv-transfer-config"))["kv_connector_extra_config"]["connectors"]
    assert pools["kv_connector"] == "NixlConnector" and "--kv-offloading-size" not in words
    assert host["kv_connector_extra_config"] == {"cpu_bytes_to_use": 64 * 2**30}


def test_one_command_starts_each_node_of_a_replica(started):
    head, other = (started(command_of(launch("vllm", **WIDE)), NODE_RANK=rank) for rank in "01")
    assert [value(other, one) for one in ("nnodes", "node-rank", "master-addr")] == ["2", "1", "head"]
    assert "--headless" in other and "--headless" not in head
    words = started(command_of(launch("sglang", **WIDE)), NODE_RANK="1")
    assert [value(words, one) for one in ("nnodes", "node-rank", "dist-init-addr")] == ["2", "1", "head:5000"]
    assert {"several_nodes", "all_to_all"} <= codes(launch("sglang", **WIDE))
    with pytest.raises(subprocess.CalledProcessError):
        started(command_of(launch("vllm", **WIDE)), HEAD_IP="")


def test_a_users_text_is_not_expanded(started):
    name = "team/a $HEAD_IP `head` 'of' \"ours\""
    assert name in started(command_of(launch("sglang", **WIDE, drafter="eagle3", draft=name)))


@pytest.mark.parametrize(("engine", "after"), [("vllm", ""), ("sglang", " 8998")])
def test_the_router_pairs_the_pools(engine, after, started):
    assert router_command(launch(engine, role="prefill")) is None
    line = " ".join(started(router_command(launch(engine, role="decode", router="prefix"))))
    assert f"--prefill http://a:8200{after} --prefill http://b:8200{after} --decode http://c:8300 " in line
    assert "pd-disaggregation" in line and "--prefill-policy cache_aware" in line


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_router_follows_prefixes_to_a_rank_or_says_that_it_cannot(engine, started):
    one = launch(engine, **RANKS, router="prefix")
    line = " ".join(started(router_command(one)))
    assert "--worker-urls http://a:8200 http://b:8200 --policy cache_aware" in line
    assert ("data-parallel-size 8" in line) == ("ranks_not_routed" not in codes(one)) == (engine == "vllm")


@pytest.mark.parametrize(
    ("engine", "layout", "refused"),
    [
        ("vllm", RANKS | {"role": "decode", "cpu_cache_gib": 64}, set()),
        ("trtllm", RANKS | {"role": "decode", "cpu_cache_gib": 64}, set()),
        ("sglang", RANKS, {"model", "ngram"}),
        ("sglang", {"role": "decode"}, {"model"}),
        ("sglang", {"cpu_cache_gib": 64}, set()),
    ],
)
def test_which_drafts_a_layout_rules_out(engine, layout, refused):
    scenario = Scenario().changed(engine=engine, target="DeepSeek-R1", tp=8, **layout)
    assert {one for one in DRAFTER_NAMES if layout_obstacle(scenario.changed(drafter=one))} == refused


def test_layouts_that_an_engine_lacks():
    asked = Scenario().changed(target="DeepSeek-R1", tp=8, **RANKS)
    assert "mixture" in layout_obstacle(asked.changed(target="Llama-3.3-70B"))
    assert "each GPU" in layout_obstacle(asked.changed(engine="trtllm", dp_attention=4))
    assert "DFly" in layout_obstacle(asked.changed(engine="sglang", drafter="dflash", server_method="dfly"))
    assert layout_obstacle(asked.changed(engine="specbranch"))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_ranks_take_no_draft_lengths_by_batch_size(engine):
    scenario = plain(engine).scenario
    assert takes_lengths(scenario.changed(role="decode")) and not takes_lengths(scenario.changed(**RANKS))


def test_tensorrt_llm_reads_its_options_from_a_file(started, tmp_path):
    one = launch("trtllm", **WIDE, kv_dtype="fp8", cpu_cache_gib=32)
    words = started(command_of(one))
    assert words[:7] == [
        "mpirun",
        "-n",
        "16",
        "--hostfile",
        "my hosts",
        "trtllm-llmapi-launch",
        "trtllm-serve",
    ]
    assert [value(words, flag) for flag in ("tp_size", "ep_size", "max_batch_size")] == ["16", "16", "32"]
    options = yaml.safe_load((tmp_path / value(words, "config")).read_text())
    assert options["enable_attention_dp"] and options["attention_dp_config"]["enable_balance"]
    assert options["kv_cache_config"] == {"dtype": "fp8", "host_cache_size": 2 * 2**30}
    assert options["speculative_config"] == {"decoding_type": "MTP", "max_draft_len": 2}
    assert not takes_lengths(plain("trtllm").scenario)


def test_tensorrt_llms_router_gets_a_file_of_the_replicas(started, tmp_path):
    one = launch("trtllm", role="decode", router="prefix")
    assert '"backend": "NIXL"' in command_of(one)
    config = yaml.safe_load((tmp_path / started(router_command(one))[-1]).read_text())
    prefill = {"num_instances": 2, "urls": ["a:8200", "b:8200"], "router": {"type": "kv_cache_aware"}}
    assert (config["hostname"], config["context_servers"]) == ("this-node", prefill)
    assert config["generation_servers"]["urls"] == ["c:8300"]
    alone = launch("trtllm", router="prefix")
    assert router_command(alone) is None and "no_router" in codes(alone)


def test_tensorrt_llm_is_not_told_to_load_what_it_cannot():
    assert command_of(launch("trtllm", drafter="eagle", draft="team/head")) is None
    unconverted = launch("trtllm", target="Qwen/Qwen2.5-7B-Instruct", quantization="fp8")
    assert "missing_checkpoint" in codes(unconverted)
