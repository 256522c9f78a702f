"""Models in a folder, with small random weights, against what transformers makes of them in 32 bits."""

import subprocess
import sys

import pytest
import torch
import transformers

from agent_core import Agent
from agent_core.providers.local import weights as local_weights

pytestmark = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines
    or torch.cuda.is_available()
    or torch.backends.mps.is_available(),
    reason="Weights are packed only on a CPU with FBGEMM.",
)

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 1500, "head_dim": 16}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def random_model(model_type, dtype=torch.bfloat16, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL | options)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for parameter in model.parameters():  # Biases start as zeros, which would hide their loss.
        parameter.data.normal_(std=0.3)
    return model


def in_32_bits(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def assert_same_scores(folder, packed=True):
    model, was_packed = local_weights.load_model(str(folder))
    assert was_packed == packed
    tokens = torch.arange(3, 40)[None]
    with torch.inference_mode():
        scores, expected = model(tokens).logits, in_32_bits(folder)(tokens).logits
    assert (scores - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("model_type", sorted(local_weights._PACKABLE))
def test_each_packed_architecture_keeps_its_scores(model_type, tmp_path):
    random_model(model_type).save_pretrained(tmp_path)
    assert_same_scores(tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("tied", [False, True])
def test_weights_of_any_precision_are_found_in_several_files(dtype, tied, tmp_path):
    random_model("llama", dtype, tie_word_embeddings=tied).save_pretrained(tmp_path, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_same_scores(tmp_path)


def test_weights_in_pytorchs_own_format_are_packed_too(tmp_path):
    model = random_model("llama")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same_scores(tmp_path)


def test_a_cpu_without_fbgemm_gets_32_bit_weights(tmp_path, monkeypatch):
    random_model("llama").save_pretrained(tmp_path)
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    assert_same_scores(tmp_path, packed=False)


@pytest.mark.parametrize(
    ("model_type", "options", "reuses"),
    [("llama", {"use_cache": False}, True), ("gemma2", {"sliding_window": 16}, False), ("gpt_neox", {}, True)],
)
def test_a_long_prompt_gets_the_likeliest_reply_whatever_the_models_defaults(model_type, options, reuses, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(tmp_path)
    model = random_model(model_type, vocab_size=len(tokenizer), **options)
    model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=9.0)
    model.save_pretrained(tmp_path)
    agent, question = Agent(f"local:{tmp_path}"), " ".join(map(str, range(100)))

    tokens = tokenizer(agent.preview(question)["prompt"], return_tensors="pt").input_ids
    plain = in_32_bits(tmp_path)
    for _ in range(5):
        tokens = torch.cat([tokens, plain(tokens).logits[:, -1:].argmax(-1)], dim=1)

    first, second = (agent.run(question, settings={"max_tokens": 5}) for _ in range(2))
    assert first.text == second.text == tokenizer.decode(tokens[0, -5:])
    assert second.usage.cached_tokens == (second.usage.input_tokens - 1 if reuses else 0)


@pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")
def test_loading_takes_little_more_memory_than_the_file(tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 16}
    random_model("llama", **sizes).save_pretrained(tmp_path / "large")
    random_model("llama").save_pretrained(tmp_path / "small")
    script = """
import pathlib, re, torch
from agent_core.providers.local.weights import load_model
torch.set_num_threads(1)
for name in ("small", "large"):
    load_model(name)
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split())
    assert (after - before) * 1024 < 1.3 * (tmp_path / "large" / "model.safetensors").stat().st_size
