"""The commands that answer in words. Each runs a calculation, and has `reports/` word its result.

- `predicting`, `forecasting`, `planning`, `suggesting`: `predict`, `forecast`, `plan` and `suggest`
- `sweeping`, `reproducing`: `sweep` with its plot, and `paper`
- `validating`: `validate` and `compare`
"""
