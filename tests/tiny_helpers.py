"""Tiny random helper models for CGD and HALC, of the real architectures."""

import torch
import transformers as tf

from tests.tiny_models import WORDS

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def words():
    """BERT's, with its ids for the marks at which Grounding DINO splits a text."""
    marks = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    known = marks | dict(enumerate(WORDS.lower().split(), 200))
    return tf.BertTokenizer(vocab={known.get(at, f"[unused{at}]"): at for at in range(1030)}, model_max_length=64)


def saved(folder, model, config, processor):
    torch.manual_seed(0)
    model(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


TEXT = SIZES | {
    "vocab_size": 1030,
    "max_position_embeddings": 64,
    "bos_token_id": 101,
    "eos_token_id": 102,
    "pad_token_id": 0,
}


def clip(folder):
    images = tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    return saved(
        folder, tf.CLIPModel, tf.CLIPConfig(text_config=TEXT, vision_config=VISION), tf.CLIPProcessor(images, words())
    )


def blip(folder):
    config = tf.BlipConfig(text_config=TEXT | {"initializer_range": 0.5}, vision_config=VISION)
    return saved(
        folder, tf.BlipForImageTextRetrieval, config, tf.BlipProcessor(tf.BlipImageProcessor(size=SQUARE), words())
    )


def owlvit(folder):
    config = tf.OwlViTConfig(text_config=TEXT, vision_config=VISION, projection_dim=32, initializer_factor=0.02)
    processor = tf.OwlViTProcessor(tf.OwlViTImageProcessor(size=SQUARE, crop_size=SQUARE), words())
    return saved(folder, tf.OwlViTForObjectDetection, config, processor)


def grounding_dino(folder):
    swin = tf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = tf.GroundingDinoConfig(
        backbone_config=swin, text_config=TEXT | {"model_type": "bert"}, num_queries=4, **sizes
    )
    images = tf.GroundingDinoImageProcessor(size={"shortest_edge": 128, "longest_edge": 192})
    return saved(folder, tf.GroundingDinoForObjectDetection, config, tf.GroundingDinoProcessor(images, words()))


SAVERS = {save.__name__: save for save in (clip, blip, owlvit, grounding_dino)}
