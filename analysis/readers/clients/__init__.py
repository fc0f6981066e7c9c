"""Load clients' results, each turned into the fields of a result of `vllm bench serve`.

- `guidellm`, `aiperf`: their JSON reports
- `datasets`: whether a report is of made-up prompts
"""
