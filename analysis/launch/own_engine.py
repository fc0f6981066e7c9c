"""The command of our own engine."""

from ...sim.methods.lookup import method_argument
from .checkpoints import draft_located, located, trusts_remote_code
from .flags import Launch, flag_words


def command(launch: Launch) -> list[str]:
    (server, speculation, *_), settings = launch.resolved.scenario, launch.resolved.settings
    draft = speculation.draft if speculation.drafter == "model" else None
    on_cpu = server.is_own and launch.resolved.gpu is None
    flags = {
        "target": _named(server.target),
        "target-device": None if on_cpu else "cuda:0",
        "draft": draft and "@".join(filter(None, draft_located(speculation))),
        "draft-device": f"cuda:{speculation.draft_gpus}" if draft and not on_cpu else None,
        "drafter": None if draft else speculation.drafter,
        "method": method_argument(type(settings.schedule)),
        **{
            name.replace("_", "-"): settings.keywords[name]
            for name, setting in settings.schedule.settings.items()
            if settings.keywords[name] != setting.default
        },
        "gamma-by-batch": speculation.gamma_by_batch,
        "on-miss": speculation.on_miss if settings.schedule.has_lanes else None,
        "max-batch": server.max_batch,
        "max-step-tokens": server.max_step_tokens,
        "kv-cache-tokens": launch.given_cache_tokens,
    }
    return [
        "specbranch",
        "serve",
        *flag_words(flags),
        *(["--trust-remote-code"] if trusts_remote_code(launch.resolved.scenario) else []),
        *(["--no-hrad"] if settings.schedule.takes_hrad() else []),
        *(["--no-enable-prefix-caching"] if launch.caches_prefixes is False else []),
    ]


def _named(model: str | None) -> str | None:
    return model and "@".join(filter(None, located(model)))
