"""Results as people read them.

- `tables`, `figures`, `glossary`: rows of text, plots, and the terms in them
- `marks`, `trust`, `stepped`: a row for each method; all predictions in one plot; rounds as a diagram
- `verdict`, `accuracy`: whether speculation pays; how far the predictions were off
- `claims`, `paper`: the paper's claims, and whether each held; its pairs and its GPUs beside ours
- `gpu_verdict`, `plain_answer`: whether it pays for a target on a GPU; the same for a newcomer
- `plan_words`, `plan_tables`, `day_tables`, `suggestion_words`: a plan, its day, and the runs to make next
- `deployment_words`, `job_words`, `fleet_figures`: one deployment; a batch job; the fleet and its costs
- `contest_words`, `contest_figure`: where drafting in parallel wins
- `under_load`: the same for a validation with several requests at once
- `html`, `chrome_trace`: exports
- `in_browser`: what the app and the HTML report share, with its script: explained terms, and SVG downloads
- `published_runs`: others' GPU runs beside our forecasts, as sentences, tables and plots
- `gpu_results`: our own shipped GPU runs, by hardware
- `stored`, `library`: opening reports; every stored report and profile, by pair
- `printed/`: figures for print, from `paper` and from a sweep
"""
