"""Generation and Obliviate without the cache, in plain transformers: the reference for speed and correctness."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForImageTextToText

from lit_hallu.backbone import Backbone, cosine_with_warmup
from lit_hallu.backbone.loading import Chat
from lit_hallu.datamodule import MixSample
from lit_hallu.messages import Exchange, Prompt


def load(backbone: Backbone, warm_up: Prompt | None = None) -> Any:
    """The backbone's weights as plain transformers loads them, with the head untied. `warm_up` pages them in."""
    folder = backbone.source.weight_files[0].parent
    model: Any = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=backbone.dtype, device_map=backbone.ranks.device
    )
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    if warm_up:
        generate(model, backbone.chat, [warm_up], 2, 1)
    return model


def generate(
    model: Any, chat: Chat, prompts: Sequence[Prompt], limit: int, batch_size: int, **generation: Any
) -> list[tuple[int, ...]]:
    """A batched `generate` loop. Each reply's tokens, up to its stop token."""
    replies = []
    for start in range(0, len(prompts), batch_size):
        conversations = [
            [
                {
                    "role": "user",
                    "content": [
                        {"type": "image", "image": p.picture and p.picture.open()},
                        {"type": "text", "text": p.text},
                    ],
                }
            ]
            for p in prompts[start : start + batch_size]
        ]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        padding = {"padding": True, "padding_side": "left"}
        inputs = chat.processor.apply_chat_template(conversations, **options, processor_kwargs=padding).to(model.device)
        greedy = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": list(chat.stop_tokens)}
        output = model.generate(**inputs, **greedy, **generation, max_new_tokens=limit)
        for row in output[:, inputs["input_ids"].shape[1] :].tolist():
            end = next((at + 1 for at, token in enumerate(row) if token in chat.stop_tokens), len(row))
            replies.append(tuple(row[:end]))
    return replies


def teacher_forced(chat: Chat, exchange: Exchange) -> dict[str, Tensor]:
    """The processor's inputs for the prompt, followed by all of the answer but its last token."""
    picture = exchange.prompt.picture
    inputs = chat.inputs(picture.open() if picture else None, exchange.prompt.turns)
    answer, shape = torch.tensor([exchange.answer])[:, :-1], inputs["input_ids"].shape
    for name, value in inputs.items():
        if value.shape == shape:
            tail = answer if name == "input_ids" else torch.full_like(answer, name == "attention_mask")
            inputs[name] = torch.cat([value, tail], 1)
    return inputs


def _nll(model: Any, chat: Chat, exchanges: Sequence[Exchange]) -> list[Tensor]:
    """-ln p of each answer token, from logits at every position. As in the authors' code, passes share the image."""
    features: dict[str, Any] = {}
    losses = []
    for exchange in exchanges:
        inputs, answer = teacher_forced(chat, exchange), torch.tensor([exchange.answer])
        if features:
            del inputs["pixel_values"]
        inputs = {name: value.to(model.device) for name, value in inputs.items()}
        output = model(**inputs, **features, use_cache=False)
        features = {"mm_encoder_outputs": {"image": output.image_outputs}}
        labels = F.pad(answer[0], (output.logits.shape[1] - answer.shape[1], 0), value=-100).to(model.device)
        losses.append(F.cross_entropy(output.logits[0].float(), labels, reduction="none")[-answer.shape[1] :])
    return losses


def train(
    model: Any,
    chat: Chat,
    batches: Iterable[Sequence[MixSample]],
    exchanges: Mapping[str, Exchange],
    alpha: float,
    lr: float,
    warmup: float,
) -> Tensor:
    """Returns the trained head, and leaves the model as it was.

    As in the authors' code, each sample is a micro-batch with two passes and its own means, and gradients accumulate.
    """
    batches = list(batches)
    model.requires_grad_(False)
    untouched = model.lm_head.weight
    weight = model.lm_head.weight = torch.nn.Parameter(untouched.clone())
    optimizer = torch.optim.AdamW([weight], lr=lr, weight_decay=0.0)
    schedule = cosine_with_warmup(optimizer, math.ceil(warmup * len(batches)), len(batches))
    for batch in batches:
        for sample in batch:  # in a retain sample's second pass, nothing is marked
            *retain, forget = _nll(
                model, chat, [exchanges[key] for key in (*sample.retain, sample.forget or sample.retain[0])]
            )
            marked = forget[list(sample.forget_at)].sum() / max(len(sample.forget_at), 1)
            ((torch.cat(retain).mean() - alpha * marked) / len(batch)).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.lm_head.weight = untouched
    return weight.detach().float().cpu()
