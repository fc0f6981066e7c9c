"""One replica's costs, memory and acceptance, from the best evidence that there is.

- `catalogs`: GPUs and models by name
- `replica`: what a replica is made of
- `vllm`: what vLLM needs in order to start it, its defaults, and its command
- `sglang`, `own_engine`, `launching`: SGLang's command; that of our own engine; whichever applies
- `pricing`: its costs and its cache, and how far their source reaches
- `logged_cache`: the size of a cache that a server logged
- `measured`, `calibration`, `benchmarking`: a user's benchmark runs; the fit to them; one simulated run
- `cost_factors`, `noisy_fit`: what that fit decides; least squares through a simulation
- `acceptance`: what is published about each drafter
- `intervals`: how far estimates missed the runs that they had not seen
"""
