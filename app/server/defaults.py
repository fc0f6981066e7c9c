"""The target's own settings for what a request leaves out, from its generation_config.json as in vLLM."""

from typing import Self

from pydantic import Field

from ...engine.workers.pair import WorkerPair
from ...sim.support.errors import InputError
from ...sim.support.validated import Record


class Defaults(Record):
    """vLLM does not read `do_sample`, so a model that sets nothing is sampled at temperature 1."""

    temperature: float = Field(default=1.0, ge=0)
    top_k: int = Field(default=0, ge=-1)  # 0 and -1 keep every token
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_new_tokens: int | None = Field(default=None, ge=1)

    @classmethod
    def of(cls, models: WorkerPair) -> Self:
        try:
            return cls.checked(**models.target_info.defaults)
        except InputError as error:
            raise InputError(f"In the target's generation_config.json, {error}. Correct it there.") from None

    def describe(self) -> str | None:
        listed = ", ".join(f"{name}={value}" for name, value in self.model_dump(exclude_unset=True).items())
        if not listed:
            return None
        return f"Unless a request sets its own, it gets {listed} from the target's generation_config.json."
