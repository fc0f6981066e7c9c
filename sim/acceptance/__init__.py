"""Which draft tokens the target accepts.

- `alpha_model`: drawn from α alone
- `recorded`: a trace of one real request
- `statistics`: what many traces say together
- `passes`: lookahead's recorded passes
- `ngram`: drafting by look-up in a text
- `logged`: the rounds on answers that are already written
- `signals`: what H-RAD should have said
- `odds`: how often each rank is emitted, by confidence
- `request_set`: any of these as columns, for an executor
"""
