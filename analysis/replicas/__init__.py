"""One replica's costs, memory and acceptance, from the best evidence that there is.

- `catalogs`: GPUs and models by name
- `replica`: what a replica is made of
- `vllm`: what vLLM needs in order to start it, its defaults, and its command
- `own_engine`: the command for a method that only our engine runs
- `pricing`: its costs and its cache, and how far their source reaches
- `measured`, `calibration`, `benchmarking`: a user's benchmark runs; the fit to them; one simulated run
- `noisy_fit`: least squares through a simulation
- `acceptance`: what is published about each drafter
- `intervals`: how far estimates missed the runs that they had not seen
"""
