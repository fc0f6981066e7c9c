"""Llama, Mistral, Qwen2 and Qwen3 in plain torch, with about a third of transformers' operations.

`layer` is one decoder layer, `layout` arranges a batch for its attention, and `runner` is the model around
the layers, with its cache.
"""
