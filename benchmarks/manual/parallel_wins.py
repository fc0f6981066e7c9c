"""Where parallel drafting wins, from the shipped map."""

from benchmarks.manual.tables import markdown
from specbranch.analysis.prediction.contest_map import shipped_cells
from specbranch.analysis.reports import contest_words as words


def parts() -> dict[str, str]:
    cells = shipped_cells()
    matches = [one.match("specbranch", "any") for one in cells]
    best = words.best_cases(matches)
    targets = dict.fromkeys(
        f"{words.target_label(one.draft)} → {words.target_label(one.target)}" for one in cells
    )
    return {
        "parallel wins": " ".join(words.headline(matches, "specbranch", "any")),
        "wins by rival": markdown(words.rival_table(cells)),
        "best wins": "\n".join(
            f"- **{words.case_name(one.cell)}.** {words.case_sentences(one)}" for one in best
        ),
        "pairs of the map": ", ".join(targets),
        "gpus of the map": ", ".join(dict.fromkeys(one.gpu for one in cells)),
    }
