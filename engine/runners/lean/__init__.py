"""Llama, Mistral, Qwen2 and Qwen3 in plain torch, with about a third of transformers' operations.

`layer` is one decoder layer, and `runner` is the model around the layers.
"""
