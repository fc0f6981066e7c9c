QWEN = "capacity?target=Qwen/Qwen3-32B&gpu=H100&tp=2&tp=4&vllm_only=true&drafter=eagle3"


def lines_of(app):
    return [{trace.get("name") for trace in chart} for chart in app.charts()]


def test_two_pools_are_drawn_and_started_and_can_be_turned_off(app):
    app.open(f"{QWEN}&rate=12&input=4000&output=100&ttft=3000&tpot=25&percentile=90")
    for text in ("Separate prefill servers save", "To start a prefill replica", "To start the router"):
        app.shows(text)
    app.shows("KV cache is sent here from the prefill pool")
    assert {"with speculation", "no speculation", "as planned, with room for bursts"} in lines_of(app)
    app.inspect("capacity-pools")
    app.page.get_by_text("Engine and precision").click()
    app.choose("Separate prefill servers", "off")
    app.press("Plan")
    app.shows("Prefill and decode")
    assert "--no-separate-prefill" in app.command()


def test_a_batch_job_sets_the_rate_aside_and_shows_how_it_drains(app):
    app.open(f"{QWEN}&output=1000&max_gpus=8")
    app.page.get_by_text("Batch job", exact=True).click()
    app.fill("Requests in the job", "500")
    app.press("Plan")
    app.shows("in a job of 500 requests")
    app.shows("requests not yet answered")
    assert "--requests 500" in app.command() and "--rate" not in app.command()
    app.inspect("capacity-job")


def test_conversations_show_their_hits(app):
    app.open(f"{QWEN}&rate=2&input=4000&ttft=3000&turns=6&cpu_cache_gib=200")
    app.shows("The prefix cache holds")
    app.shows("with 200 GiB of host memory")
    assert "--turns 6" in app.command()
