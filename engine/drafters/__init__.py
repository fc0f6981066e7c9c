"""Who proposes tokens.

- `base`: what the round loop asks of a drafter
- `model`: a small language model, which drafts trunks, trees and lanes
- `ngram`: a look-up in the request's own text, alone or before the model
"""
