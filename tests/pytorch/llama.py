"""Checks the llama example against transformers, on random weights of SmolLM2-135M's config.

Usage: llama.py BUNDLE
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM

WORDS, NEW = 49152, 6
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=WORDS,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    max_position_embeddings=8192,
    rms_norm_eps=1e-5,
    rope_theta=100000,
    tie_word_embeddings=True,
    eos_token_id=None,
)
model = LlamaForCausalLM(config).bfloat16().float().eval()
tokenizer = Tokenizer(models.WordLevel({str(word): word for word in range(WORDS)}, "0"))
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
# More prompts than places, one longer than a chunk, and ends on both sides of a page's.
prompts = [torch.randint(WORDS, [length]).tolist() for length in (1, 13, 300, 16, 45)]

with tempfile.TemporaryDirectory() as directory, torch.no_grad():
    model.save_pretrained(directory)
    tokenizer.save(f"{directory}/tokenizer.json")
    file = Path(directory) / "results"
    for data_type, limit in (("f32", 1e-4), ("bf16", 3e-2)):
        texts = [" ".join(map(str, prompt)) for prompt in prompts]
        options = ["--batch", "2", "--tokens", str(NEW), "--type", data_type, "--save", str(file)]
        command = [f"{sys.argv[1]}/examples/llama", directory, *texts, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        worst, same = 0.0, 0
        for prompt, steps in zip(prompts, json.loads(file.read_text()), strict=True):
            tokens = [step["token"] for step in steps]
            logits = torch.tensor([step["logits"] for step in steps])
            expected = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -NEW:]
            worst = max(worst, ((logits - expected).norm(dim=1) / expected.norm(dim=1)).max())
            assert tokens == logits.argmax(1).tolist()
            same += (torch.tensor(tokens) == expected.argmax(1)).sum().item()
        print(f"{data_type}: largest relative L2 error {worst:.1e}, {same} greedy tokens the same")
        assert worst < limit
        # In 16 bits, rounding may choose the other of two tokens that nearly tie.
        assert same == NEW * len(prompts) or data_type != "f32"
