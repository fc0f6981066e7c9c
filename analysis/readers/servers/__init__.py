"""What inference servers say about their set-up, their speculation and their prefix cache.

- `logs`: tells the servers' logs apart, and refuses speculation that none of them can read
- `vllm`, `sglang`, `llama_cpp`: each one's log
- `prometheus`, `responses`: the metrics, and the answers to requests, of any of them
- `settings`, `counts`: a set-up from a log's first lines; γ and totals from counters
- `mixed_lengths`: acceptance where the drafts differ in length
"""
