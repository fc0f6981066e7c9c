"""A tree rule of your own: wide near the root, where a second guess is likeliest to be reached.

specbranch sweep --alpha 0.6,0.8 --latency-ratio 9 --method sps,examples/own_tree.py --out trees.csv
specbranch predict --target Llama-3.3-70B --gpu H100 --method sps,examples/own_tree.py
specbranch validate --method ar,sps,examples/own_tree.py
"""

from specbranch.sim import Setting
from specbranch.sim.methods import Tree


class TaperedTree(Tree):
    """Each level of the tree is narrower than the one before."""

    name = "tapered"
    taper = Setting(float, 0.25, 1, "A level's width ÷ that of the one before.", candidates=(0.5, 0.75, 1))

    def level_width(self, depth):
        return round(self.lanes * self.taper ** (depth - 1))


if __name__ == "__main__":
    from specbranch.analysis import sweep

    table = sweep([0.6, 0.8], 9, method=TaperedTree, gamma=5, lanes=8, taper=[0.5, 0.75, 1])
    print(table.pivot(index="taper", columns="alpha", values="speedup"))
