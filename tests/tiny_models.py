"""Random-weight models small enough to build in a test."""

import copy
from functools import cache
from itertools import count

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from specbranch import sim
from specbranch.engine import Engine
from specbranch.engine.runners.cpu.tiles import BFLOAT16_DOTS

METHODS = [*sim.METHODS, *sim.ABLATIONS]
SPECULATIVE = METHODS[1:]
WITH_DRAFT = [method for method in SPECULATIVE if method != "lookahead"]
SETTINGS = {"gamma": 4, "k_max": 4, "epsilon": 0.2, "stop_threshold": 0.25, "lanes": 6, "restart": 2}
BUSHY = {"gamma": 4, "lanes": 4, "epsilon": 0}  # a tree that is full, however unsure a random draft is
PROMPT = [5, 9, 3, 17, 11, 8]

transformers.logging.disable_progress_bar()
torch.set_num_threads(1)


def build(family="llama", vocab_size=64, context=256, seed=0, **changes):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if family not in ("gpt2", "bloom", "gpt_neox", "gpt_neo"):
        shape |= {"intermediate_size": 48, "num_key_value_heads": 2}
    special = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    sizes = {"vocab_size": vocab_size, "max_position_embeddings": context}
    # Large weights make attention matter, so that a wrong cache or mask changes the output.
    fields = shape | special | sizes | {"initializer_range": 0.3, "tie_word_embeddings": False} | changes
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **fields)
    return transformers.AutoModelForCausalLM.from_config(config).double().eval().requires_grad_(False)


def perturbed(model, noise=0.03):
    """A draft that agrees with `model` often, but not always."""
    draft = copy.deepcopy(model)
    torch.manual_seed(1)
    for weight in draft.parameters():
        weight += noise * torch.randn_like(weight)
    return draft


def in_bfloat16(model):
    """Round the weights alone: loading a checkpoint leaves the rotary frequencies in float32."""
    for weight in model.parameters():
        weight.data = (weight + 0.05 * torch.randn_like(weight)).bfloat16()  # biases and norms matter too
    return model


def widened(model):
    for weight in model.parameters():
        weight.data = weight.double()
    return model


def as_tuned(model, int8=False):
    """A copy in float64 that rounds the activations that the tuned CPU path rounds on this processor."""
    model = widened(copy.deepcopy(model))
    if BFLOAT16_DOTS:
        transformers.AttentionInterface.register("rounded", _attend_to_rounded)
        transformers.AttentionMaskInterface.register("rounded", transformers.AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation("rounded")
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear) and not int8:
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16().double())
    return model


def _attend_to_rounded(module, query, key, value, *arguments, **options):
    key, value = key.bfloat16().double(), value.bfloat16().double()
    return transformers.AttentionInterface()["sdpa"](module, query, key, value, *arguments, **options)


# A number that lies between two of bfloat16 may round the other way in that copy.
TUNED_TOLERANCE = 5e-2 if BFLOAT16_DOTS else 2e-3


def resized(model, vocab_size):
    other = copy.deepcopy(model)
    other.resize_token_embeddings(vocab_size, mean_resizing=False)
    return other.requires_grad_(False)


def constant(probabilities):
    """A model whose next-token distribution never changes."""
    model = build("gpt2", vocab_size=len(probabilities), context=4096, num_hidden_layers=1)
    model.transformer.ln_f.weight.zero_()
    model.transformer.ln_f.bias.zero_()[0] = 1
    model.lm_head.weight[:, 0] = torch.tensor(probabilities).log().clamp(min=-1e4)
    return model


def markov(rows):
    """A model whose next-token distribution is the row of the newest token."""
    model = build("gpt2", vocab_size=len(rows), num_hidden_layers=1)
    body, (block,) = model.transformer, model.transformer.h
    for weight in (body.wpe.weight, block.attn.c_proj.weight, block.mlp.c_proj.weight):
        weight.zero_()
    states = body.ln_f(body.wte.weight)
    model.lm_head.weight[:] = (torch.linalg.pinv(states) @ states.new_tensor(rows).log()).T
    return model


def word_tokenizer(words=None, **options):
    """Token i is the word "w{i}", unless `words` says otherwise."""
    vocabulary = {word: index for index, word in enumerate(words or [f"w{index}" for index in range(64)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options)


def reference(model, prompt, max_new_tokens):
    """transformers' own greedy output."""
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=max_new_tokens,
        do_sample=False,
        pad_token_id=0,
    )
    return output[0, len(prompt) :].tolist()


class TinyModels:
    def __init__(self, folder):
        self.folders = (folder / f"model{number}" for number in count())
        self.saved_pair = cache(self._saved_pair)

    def save(self, model, tokenizer=None):
        folder = next(self.folders)
        model.save_pretrained(folder)
        if tokenizer is not None:
            tokenizer.save_pretrained(folder)
        return str(folder)

    def engine(self, target, draft, **options):
        """Workers are threads unless a test asks otherwise, which saves importing torch twice more."""
        options = {"workers": "threads", "target_device": "cpu", "draft_device": "cpu"} | options
        return Engine(self.save(target), self.save(draft), **options)

    def _saved_pair(self):
        """A Llama pair with a tokenizer and a chat template, as `Engine` options."""
        template = "w1 {% for message in messages %}{{ message['content'] }} {% endfor %}w2"
        target, tokenizer = build(), word_tokenizer(chat_template=template)
        folders = {"target": self.save(target, tokenizer), "draft": self.save(perturbed(target), tokenizer)}
        return folders | {"target_device": "cpu", "draft_device": "cpu"}
