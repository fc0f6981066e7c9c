"""Users' files.

- `text`, `structured`, `table`, `times`: bytes as text; JSON and TOML; delimited tables; columns of times
- `saved_values`: objects and lists that were saved as text
- `prompts`, `prompt_fields`: prompt files; the prompt in one of their records
- `reading`, `folders`: `import`, which tells the formats below apart; a folder of such files
- `benchmarks`, `servers/`, `request_logs`: benchmark runs; a server's statistics; traces of arrivals
- `clients/`, `answers/`: GuideLLM's and AIPerf's runs; logged answers, and the acceptance that they show
- `optional_fields`, `block_hashes`: a run's fields that may mean something else; a trace's cached prefixes
- `own_outputs`: what specbranch predicted, which is never evidence
- `extracts`: what was read of a file, which a scenario keeps in its place
- `model_configs`: a model's config.json, and its size
- `statistics`, `evidence`: what one file holds, and what several hold together
- `observed`: acceptance as a server counted it
- `names`, `pairing`: which names mean one model; runs beside the logs of their servers
"""
