"""Turns ibm-granite/granite-4.0-350m from safetensors into an 8-bit GGUF, without torch.

Usage: to_gguf.py MODEL_DIR OUT.gguf
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray

Tensor: TypeAlias = NDArray[np.float32]


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")  # Every layer of this model is plain attention.
    add_shape(writer, config)
    add_tokenizer(writer, source, config)
    for name, tensor in tensors(source, config):
        if tensor.ndim == 1:
            writer.add_tensor(f"{name}.weight", tensor)
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(f"{name}.weight", gguf.quantize(np.ascontiguousarray(tensor), q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    tokens = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for this way of splitting text.
    writer.add_token_list([tokens[index][0] for index in range(len(tokens))])
    writer.add_token_types([tokens[index][1] for index in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((source / "chat_template.jinja").read_text(encoding="utf-8"))


def tensors(source: Path, config: dict[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """Each tensor, under llama.cpp's name for it."""
    blob = np.memmap(source / "model.safetensors", np.uint8, "r")
    start = 8 + int(blob[:8].view("<u8")[0])
    index = json.loads(bytes(blob[8:start]))

    def read(name: str) -> Tensor:
        entry = index[f"model.{name}.weight"]
        low, high = entry["data_offsets"]
        # A bfloat16 is the top half of a float32.
        wide = np.array(blob[start + low : start + high]).view("<u2").astype(np.uint32) << 16
        return wide.view(np.float32).reshape(entry["shape"])

    yield "token_embd", read("embed_tokens")
    yield "output_norm", read("norm")
    for number in range(config["num_hidden_layers"]):
        layer, block = f"layers.{number}", f"blk.{number}"
        gate, up = np.split(read(f"{layer}.shared_mlp.input_linear"), 2)
        yield f"{block}.attn_norm", read(f"{layer}.input_layernorm")
        yield f"{block}.attn_q", interleave(read(f"{layer}.self_attn.q_proj"), config["num_attention_heads"])
        yield f"{block}.attn_k", interleave(read(f"{layer}.self_attn.k_proj"), config["num_key_value_heads"])
        yield f"{block}.attn_v", read(f"{layer}.self_attn.v_proj")
        yield f"{block}.attn_output", read(f"{layer}.self_attn.o_proj")
        yield f"{block}.ffn_norm", read(f"{layer}.post_attention_layernorm")
        yield f"{block}.ffn_gate", gate
        yield f"{block}.ffn_up", up
        yield f"{block}.ffn_down", read(f"{layer}.shared_mlp.output_linear")


def interleave(tensor: Tensor, heads: int) -> Tensor:
    """llama.cpp rotates neighbouring rows, while the checkpoint pairs the halves of each head."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
