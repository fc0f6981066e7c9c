"""`forecast` and `plan`: a loaded server.

- `forecasting`, `planning`: the commands
- `question`, `load`, `drafts`, `options`: what is asked, its traffic, and the drafts and deployments to try
- `scenarios`, `scenario_files`: saved questions, and what they keep of their files
- `problem`: all of those for one question
- `by_load`, `day`: a draft length for each batch size; replicas by the hour
- `estimating`, `search`: one run's results, with their interval; the fewest replicas
- `choice`, `answer`: one deployment; the plan
- `reporting`, `day_reporting`: their tables and figures
"""
