"""The app's pages.

- `start`, `capacity`, `what_if`, `pairs`, `claims`, `measure`: one page each
- `parallel_wins`: the page on where drafting in parallel beats taking turns
- `how_it_works`: the first page's diagram
- `capacity_files`, `capacity_form`: what a plan's inputs start from, and their controls
- `capacity_answer`, `scenarios`: the plan, and saving it
- `report`, `published`, `published_runs`: a pair that we measured, one of the paper's, and one of others'
- `parts/`: what all pages are made of
"""
