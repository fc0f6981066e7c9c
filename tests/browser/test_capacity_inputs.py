"""What the user types or uploads on Capacity's page is what is planned, saved and downloaded."""

import json
import re
import tomllib
from pathlib import Path

from playwright.sync_api import expect

from specbranch.sim.costs.model_catalog import catalogued_config
from tests import samples
from tests.browser.test_capacity import RATE, trace  # noqa: F401 (a fixture)
from tests.samples import written

QUICK = "capacity?gpu=H100&tp=1&vllm_only=true&drafter=ngram&rate=2"
QWEN = f"{QUICK}&target=Qwen/Qwen3-8B"
WITH_LOGS = "capacity?gpu=H100&tp=2&vllm_only=true&rate=2"
NAME = "Name of this scenario"


def stored(home, stem):
    return tomllib.loads((home / "scenarios" / f"{stem}.toml").read_text())


def remove(app, name):
    button = app.page.get_by_test_id("stButton").get_by_role("button", name=f"Remove {name}")
    button.click()
    expect(button).to_have_count(0)


def test_save_replace_and_download_take_what_the_form_shows_without_plan(app, app_home):
    app.open(QWEN)
    app.fill(RATE, "3")
    app.fill(NAME, "typed")
    app.press("Save")
    app.shows("Saved typed.")
    assert stored(app_home, "typed")["rate"] == 3

    app.field(RATE).fill("4")  # and the cursor stays there
    app.press("Replace")
    app.shows("Replaced typed.")
    assert stored(app_home, "typed")["rate"] == 4

    for rate in (5, 5):
        app.field(RATE).fill(str(rate))
        assert tomllib.loads(app.download("Download as TOML").decode())["rate"] == rate
        app.shows("at 5 requests")


def test_names_stay_as_typed_in_any_script_and_in_a_download(app, other, app_home, tmp_path):
    app.open(QWEN)
    for name, button in (("夜間のピーク", "Save"), ("Ночной пик", "Save as new")):
        app.fill(NAME, name)
        app.press(button)
        app.shows(f"Saved {name}.")
        expect(app.field("Saved scenario")).to_have_value(name)
    assert stored(app_home, "夜間のピーク")["name"] == "夜間のピーク"

    app.field(NAME).fill("Утро *1*")
    with app.page.expect_download() as started:
        app.press("Download as TOML")
    assert started.value.suggested_filename == "утро-1.toml"
    other.open(QWEN)
    other.upload(written(tmp_path, Path(started.value.path()).read_text(), "download.toml"))
    expect(other.field(NAME)).to_have_value("Утро *1*")


def test_an_uploaded_config_is_the_model_whatever_its_name(app, tmp_path, app_home):
    config = json.dumps(catalogued_config("Qwen/Qwen3-4B"))
    app.open(QWEN)
    for name in ("config.json", "config (1).json"):
        app.upload(written(tmp_path, config, name))
        app.shows(f"Simulated for {name}")
        expect(app.field("Model")).to_have_value(name)
        expect(app.main.locator("code").first).to_contain_text("vllm serve FOLDER_OF_THE_MODEL ")
        assert not re.search(rf"{app_home}|[0-9a-f]{{16}}", app.main.inner_text())
        remove(app, name)
        app.shows("Simulated for Qwen/Qwen3-8B")


def test_logs_of_one_name_and_two_models_are_kept_named_saved_and_removed(app, tmp_path, app_home):
    keyed = samples.VLLM_LOG.replace("'tensor_", "'api_key': ['sk-secret'], 'tensor_", 1)
    app.open(WITH_LOGS)
    app.upload(written(tmp_path, keyed, "server.log"))
    # The answer says that the log was used.
    app.shows("It uses server.log. Acceptance of Qwen3-0.6B: measured, in the imported files.")

    # A second file of that name is kept too, and the page asks which of the two models is meant.
    app.upload(written(tmp_path, keyed.replace("Qwen3-32B", "Qwen3-14B"), "server.log"), "server (2).log")
    expect(app.main).to_contain_text(
        "several targets: Qwen/Qwen3-14B, Qwen/Qwen3-32B. Choose one as the “Model”"
    )
    app.choose("Model", "Qwen3-14B")
    app.fill(NAME, "logs")
    app.press("Save")
    app.shows("It uses server (2).log.")
    app.inspect("capacity-scenario")
    kept = app_home / "scenarios" / "logs.files"
    assert sorted(one.name for one in kept.glob("*/*")) == ["server (2).log", "server.log"]
    assert b"secret" not in b"".join(
        [app.download("Download as TOML"), *map(Path.read_bytes, kept.glob("*/*"))]
    )

    # A saved scenario's file can be removed.
    remove(app, "the scenario's server.log")
    expect(app.main).not_to_contain_text("another model")
    app.press("Replace")
    app.shows("Replaced logs.")
    assert [one.name for one in kept.glob("*/*")] == ["server (2).log"]


def test_a_traces_own_rate_is_the_peak_of_a_day_with_a_quietest_hour(app, trace):  # noqa: F811
    app.open(QWEN)
    app.upload(trace)
    app.fill("Requests/s in the quietest hour", "5")
    app.press("Plan")
    expect(app.main).to_contain_text("cannot be more than the day's peak of 4.02")
    app.fill("Requests/s in the quietest hour", "1")
    app.press("Plan")
    app.shows("at a peak of 4.02 requests")
    assert "--rate 1,4.0201" in app.command()


def test_rows_that_differ_only_in_their_layout_show_it(app):
    app.open("capacity?target=Qwen/Qwen3-32B&gpu=H100&tp=1&tp=2&vllm_only=true&drafter=ngram&rate=30")
    plain = {row["GPUs"] for row in app.rows() if row["decoding"] == "no speculation"}
    assert plain == {"2 × H100 (1 replica of 2)", "2 × H100 (2 replicas of 1)"}


def test_a_calibration_shows_its_progress_and_can_be_cancelled(app, tmp_path):
    header, _, *rows = samples.RUNS.splitlines()
    runs = [row.replace(",,0,60000,16,", f",,0,60000,{users},") for users in range(16, 56) for row in rows]
    app.open(QUICK.replace("&drafter=ngram", "&target=Qwen/Qwen3-32B"))
    uploader = app.page.get_by_test_id("stFileUploader").locator("input[type=file]")
    uploader.set_input_files(written(tmp_path, "\n".join([header, *runs]), "runs.csv"))
    expect(app.main.get_by_text(re.compile(r"Fitting costs to the runs: \d+ of \d+"))).to_be_visible()
    app.press("Cancel")
    app.shows("The search was cancelled")


def test_a_control_whose_code_comes_after_a_rerun_keeps_the_addresss_value(app):
    held = []
    app.page.route(re.compile(r"(TextArea|Selectbox)[^/]*\.js"), lambda route: held.append(route))
    app.page.goto(f"{app.address}/measure?prompt=w5&dtype=float32&left=sps")
    app.fill("Prompts to time", "3")
    expect(app.page).to_have_url(re.compile("limit=3"))
    app.finish_run()
    assert held
    for route in held:
        route.continue_()
    expect(app.field("Prompt")).to_have_value("w5")
    app.fill("Prompts to time", "4")
    expect(app.page).to_have_url(re.compile("limit=4"))
    assert {"prompt=w5", "dtype=float32", "left=sps"} <= set(re.split("[?&]", app.page.url))
