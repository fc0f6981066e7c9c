"""The figures of docs/trees.md."""

from benchmarks.manual.tables import markdown, measured
from specbranch.analysis.evidence.trees import shipped_tree_fit
from specbranch.sim.costs.model_catalog import short_name


def parts() -> dict[str, str]:
    odds, public, fit = measured("tree_odds"), measured("tree_accuracy"), shipped_tree_fit()
    low, high = odds["alphas"]
    named = {short_name(name): one for name, one in public["by_target"].items()} | {"**all**": public}
    rows = [
        {
            "target": name,
            "trees": str(one["rows"]),
            "tokens a round": f"{one['tokens_per_round']['median']:.1f}",
            "speedup": f"{one['speedup']['median']:.1f}",
            "tokens a round, without the fit": f"{one['without_fit']['bias']:+.1f}",
        }
        for name, one in named.items()
    ]
    return {
        "tree odds": (
            f"That is fitted to {odds['workloads']} shipped workloads with α from {low} to {high}. With each "
            f"pair held out, a tree's gain over its chain is within {odds['held_out']['median']:.1f}% of a "
            f"replay's at the median, and {odds['held_out']['worst']:.0f}% at worst (`{odds['command']}`)."
        ),
        "tree fit": (
            f"Only {public['faster_than_best_chain']} of {public['rows']} published trees were faster than "
            f"their best chain. The fit lowers the log-odds of each level past the first by {fit.loss:g}, "
            f"takes the second choice at {fit.runner_up:.0%} of the rejections, and adds "
            f"{1000 * fit.step_seconds:.2f} ms to each draft step. Its 90% interval held "
            f"{public['within_interval']} of the trees' tokens a round."
        ),
        "tree errors": markdown(rows),
    }
