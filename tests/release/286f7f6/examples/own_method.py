"""A method of your own: draft while the whole trunk is still likely to be accepted.

specbranch validate --method ar,sps,examples/own_method.py
"""

from specbranch.sim import KEEP_DRAFTING, Method, Setting


class JointConfidence(Method):
    """The draft stops once the product of its confidences falls below a floor."""

    name = "joint"
    floor = Setting(float, 0, 1, "The joint confidence at which drafting stops.")

    def trunk_length(self, confidences, entropies, signal):
        joint = 1.0
        for confidence in confidences:
            joint *= confidence
        # The newest token is paid for already, so it goes to the target too.
        return len(confidences) if joint < self.floor else KEEP_DRAFTING


if __name__ == "__main__":
    from specbranch.analysis import predict, sweep

    print(predict(0.8, 9, method=["sps", JointConfidence]).verdict)
    table = sweep([0.6, 0.8], 9, method=JointConfidence, gamma=12, floor="0.1:0.7:0.2")
    print(table.pivot(index="floor", columns="alpha", values="speedup"))
