"""How well must a draft agree with its target before speculation pays? This needs no torch."""

from specbranch.analysis import predict

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"

# The pair supplies its measured costs, and α stands in for its traces.
for alpha in (0.1, 0.3, 0.5, 0.7, 0.9):
    print(f"α = {alpha}: {predict(alpha, pair=PAIR, method='sps,pearl', tokens=5000).verdict}")
