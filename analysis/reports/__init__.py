"""Results as people read them.

- `tables`, `figures`, `glossary`: rows of text, plots, and the terms in them
- `marks`, `trust`, `stepped`: a row for each method; all predictions in one plot; rounds as a diagram
- `notes`: which of them are warnings
- `under_load`: the same for a validation with several requests at once
- `html`, `chrome_trace`, `spreadsheet`: exports
- `published_runs`: others' GPU runs beside our forecasts, as sentences, tables and plots
- `gpu_results`: our own shipped GPU runs, by hardware
- `library`: every stored report and profile, by pair
"""
