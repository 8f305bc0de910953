"""Qwen2-VL-7B's published sizes, and a processor that cuts images as its own does. Nothing is downloaded."""

import json
from pathlib import Path

from transformers import Qwen2VLImageProcessor

from tests import tiny_models

_CONFIG = {
    "model_type": "qwen2_vl",
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "tie_word_embeddings": False,
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    "vision_config": {"depth": 32, "embed_dim": 1280, "hidden_size": 3584},
}
_SHRUNK = {
    "hidden_size": 256,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 512,
    "vision_config": {"depth": 1, "embed_dim": 64, "num_heads": 2, "hidden_size": 256},
}


def write_outline(folder: Path, shrunk: bool = False) -> Path:
    """A model's folder without weights, which is all that a plan reads. A `shrunk` one runs on a CPU in seconds."""
    processor, tiny = tiny_models.qwen("qwen2_vl")
    processor.image_processor = Qwen2VLImageProcessor()
    processor.save_pretrained(folder)
    tokens = {"image_token_id": tiny.image_token_id, "eos_token_id": processor.tokenizer.eos_token_id}
    (folder / "config.json").write_text(json.dumps(_CONFIG | tokens | (_SHRUNK if shrunk else {})))
    return folder
