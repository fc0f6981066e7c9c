"""From a model's name to a runner.

- `sources`: where a model comes from
- `devices`, `spreading`: where it goes
- `weights`: real or random ones
- `loader`: which runner it gets, and which models are refused
- `tokenizer`, `tool_calls`: text in and out
- `streaming`: an answer's text and its stop strings, token by token
"""
