"""`validate --concurrency`: the serving simulator against the engine, with several requests in flight.

- `records`: what is measured, and what a report says of it
- `forecasting`: the simulations, the choice of settings, and the comparison
- `timing`: the timed part
"""
