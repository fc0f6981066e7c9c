"""What `acceptance` finds in logged answers. It holds counts, and no text or token."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from ....sim.acceptance.logged import Tally
from ....sim.costs.model_catalog import short_name
from ....sim.support.files import Stored
from ....sim.support.notes import Note
from ....sim.support.validated import Record

_SHOWN_GAMMA = 3


class DraftAcceptance(Record):
    drafter: Literal["model", "ngram"]
    draft: str  # its model, or else its drafter's own name
    by_gamma: list[Tally] = Field(min_length=1)

    def nearest(self, gamma: int | None) -> Tally:
        return min(self.by_gamma, key=lambda one: abs(one.gamma - (gamma or _SHOWN_GAMMA)))


class AnswerAcceptance(Stored):
    kind: Literal["acceptance"] = "acceptance"
    format: str = "acceptance on logged answers"
    target: str
    engine: Literal["specbranch", "vllm"]  # whose rule of look-up it follows
    requests: PositiveInt
    mean_input_tokens: PositiveFloat
    mean_output_tokens: PositiveFloat
    drafts: list[DraftAcceptance] = Field(min_length=1)
    notes: list[Note]

    def summary(self) -> list[str]:
        lines = [
            f"{self.requests:,} logged answers of {short_name(self.target)}, with "
            f"{self.mean_input_tokens:,.0f} input and {self.mean_output_tokens:,.0f} output tokens on "
            "average."
        ]
        for one in self.drafts:
            name = short_name(one.draft) if one.drafter == "model" else "n-gram look-up"
            tally = one.nearest(None)
            lines.append(
                f"With {name}, a draft of {tally.gamma} tokens would give {tally.tokens_per_round:.2f} "
                f"tokens a round (α = {tally.alpha:.2f})."
            )
        return lines
