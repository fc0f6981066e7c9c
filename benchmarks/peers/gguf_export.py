"""Write a SmolLM2 checkpoint as a GGUF file, for llama.cpp."""

import json
from pathlib import Path

import gguf
import torch
import transformers


def export(name: str, folder: Path, kind: str) -> Path:
    """`kind` is the matrices' type, such as f16, bf16 or q8_0."""
    path = folder / f"{name.rsplit('/', 1)[-1]}-{kind}.gguf"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.upper()}"])
    _add_shape(writer, model.config)
    _add_tokenizer(writer, transformers.AutoTokenizer.from_pretrained(name))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for key, weight in model.named_parameters():
        if ".q_proj." in key or ".k_proj." in key:
            # llama.cpp rotates neighbouring pairs of a head, where transformers rotates its two halves.
            halves = weight.reshape(-1, 2, model.config.head_dim // 2, weight.shape[1])
            weight = halves.transpose(1, 2).reshape(weight.shape)
        stored_as = gguf.GGMLQuantizationType[kind.upper() if weight.dim() > 1 else "F32"]
        stored = gguf.quantize(weight.detach().float().numpy(), stored_as)
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), stored, raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.replace(path)


def _add_shape(writer: gguf.GGUFWriter, config: transformers.PreTrainedConfig) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: transformers.PreTrainedTokenizerFast) -> None:
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    special = tokenizer.added_tokens_decoder
    kinds = [
        gguf.TokenType.CONTROL if id_ in special else gguf.TokenType.NORMAL for id_ in range(len(tokens))
    ]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
