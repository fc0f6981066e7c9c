"""What measurements and publications tell of a server's costs, its memory and its acceptance.

- `measured`, `calibration`: a user's benchmark runs by set-up; the fit to those of one
- `priors`, `cost_factors`, `noisy_fit`: the costs before any run; the factors on them; how they are found
- `logged_cache`: the size of a cache that a server logged
- `acceptance`, `own_acceptance`: its distribution, as given or as modelled; as measured in a user's files
- `acceptance_model`, `tasks`: the model of published figures; the kinds of traffic that it tells apart
- `trees`: a tree's acceptance, from its chain's
- `intervals`: how far estimates missed the runs that they had not seen
"""
