"""Run llama.cpp's server on a SmolLM2 or SmolLM3 model.

    python -m tests.integration.llama_server HuggingFaceTB/SmolLM2-1.7B-Instruct model.gguf

writes the file that the server needs. llama.cpp's own converter comes only with its source.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

TENSOR_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


# llama.cpp's names for a model type's architecture and for the way that its tokenizer splits text.
ARCHITECTURES = {"llama": ("llama", "smollm"), "smollm3": ("smollm3", "smaug-bpe")}


def export_gguf(model, path):
    import gguf
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
    config = read_json(folder / "config.json")
    architecture, splitting = ARCHITECTURES[config["model_type"]]
    writer = gguf.GGUFWriter(path, architecture, use_temp_file=True)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_pre(splitting)
    add_tokenizer(writer, folder, config)
    for file in sorted(folder.glob("model*.safetensors")):
        add_weights(writer, file, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def add_tokenizer(writer, folder, config):
    from gguf import TokenType

    tokenizer = read_json(folder / "tokenizer.json")
    ids, kinds = dict(tokenizer["model"]["vocab"]), {}
    for token in tokenizer["added_tokens"]:
        ids[token["content"]] = token["id"]
        kinds[token["content"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    vocabulary = sorted(ids, key=ids.get)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(vocabulary)
    writer.add_token_types([kinds.get(token, TokenType.NORMAL) for token in vocabulary])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    template = read_json(folder / "tokenizer_config.json").get("chat_template")
    writer.add_chat_template(template or (folder / "chat_template.jinja").read_text(encoding="utf-8"))


def add_weights(writer, file, config):
    import gguf
    from safetensors import safe_open

    with safe_open(file, "pt") as weights:
        for name in weights.keys():  # noqa: SIM118 (it is not a mapping)
            tensor = weights.get_tensor(name).float().numpy()
            if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring rows, not a head's two halves.
                half = config["hidden_size"] // config["num_attention_heads"] // 2
                tensor = tensor.reshape(-1, 2, half, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            for theirs, ours in TENSOR_NAMES.items():
                name = name.replace(theirs, ours)
            kind = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
            writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)


@contextmanager
def serve(gguf_path, log_path):
    """The address of a server that is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    command = ["llama-server", "-m", gguf_path, "--host", "127.0.0.1", "--port", str(port), "--jinja", "-c", "4096"]
    command += ["--threads", os.environ.get("OMP_NUM_THREADS", "-1")]
    with open(log_path, "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(address):
                assert server.poll() is None and time.monotonic() < deadline, Path(log_path).read_text()
                time.sleep(0.2)
            yield address
        finally:
            server.kill()


def is_ready(address):
    try:
        return httpx.get(f"{address}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


if __name__ == "__main__":
    export_gguf(*sys.argv[1:])
