"""Whether a server's replies are those of the local model: the same prompt, the same tokens, the same weights."""

from collections.abc import Sequence

from torch import Tensor

from lit_hallu.backbone.loading import Chat
from lit_hallu.servers.completions import Completion

# Two engines in half precision break near ties differently. Other weights also disagree where there is no tie.
MAX_OTHER_TOKENS = 0.1  # the share of greedy tokens that may be another than the local argmax
MAX_FAR_TOKENS = 0.01  # the share that may be more than FAR below it
FAR = 1.0  # in logits
_FRAMING = 2  # tokens by which prompts may differ: llama.cpp puts a space before an image. The replies must still agree


def _encodings(text: str, chat: Chat) -> list[tuple[int, ...]]:
    """Ways to tokenise a reply, the likeliest first. Decoding may have dropped the first token's leading space."""
    as_given, spaced = (tuple(chat.tokenizer.encode(each, add_special_tokens=False)) for each in (text, f" {text}"))
    by_template = chat.answer(text)[:-1] if text.strip() else ()
    return [as_given, by_template, spaced] if text != text.strip() else [by_template, as_given, spaced]


def possible_tokens(completion: Completion, chat: Chat, limit: int) -> list[tuple[int, ...]]:
    """Each sequence of ids, with its stop token, that the server may have generated.

    Without ids in the response, the text is encoded again, and must come to as many tokens as the server counted.
    """
    if completion.refused or completion.reasoned or completion.content is None:
        return []
    if completion.token_ids:
        if not all(isinstance(token, int) and 0 <= token < len(chat.tokenizer) for token in completion.token_ids):
            return []
        candidates, count = [tuple(completion.token_ids)], None
    else:
        candidates, count = _encodings(completion.content, chat), completion.completion_tokens
    possible = []
    for tokens in candidates:
        if len(tokens) < limit and not (tokens and tokens[-1] in chat.stop_tokens):
            if completion.truncated and len(tokens) < limit - 1:  # the last allowed token may be the stop token
                continue
            tokens += (chat.end_token,)
        same_text = chat.text(tokens).split() == completion.content.split()
        if same_text and len(tokens) <= limit and count in (None, len(tokens)):
            possible.append(tokens)
    return list(dict.fromkeys(possible))


def prompt_fault(completion: Completion, image_length: int, text: Sequence[int]) -> str | None:
    """How the server's prompt differs from ours, or None. Only the ids after the image, `text`, are compared."""
    if completion.prompt_tokens is not None and abs(completion.prompt_tokens - image_length - len(text)) > _FRAMING:
        return f"has {completion.prompt_tokens} tokens there, and {image_length + len(text)} here"
    if completion.prompt_token_ids and completion.prompt_token_ids[-len(text) :] != list(text):
        return "has other token ids there than here"
    return None


def shortfalls(logits: Tensor, tokens: Tensor) -> Tensor:
    """How far each token's logit is below the best one. (tokens, vocabulary), (tokens,) -> (tokens,)"""
    return (logits.max(-1).values - logits.gather(-1, tokens.to(logits.device)[:, None])[:, 0]).float().cpu()


def weights_fault(gaps: Tensor) -> str | None:
    """Why the `shortfalls` of greedy replies show other weights, or None. One stray token is allowed.

    >>> import torch
    >>> weights_fault(torch.tensor([0.0] * 95 + [0.1] * 5)), weights_fault(torch.tensor([0.0] * 95 + [3.0] * 5))
    (None, "of its 100 greedy tokens, 95 are the local model's choice, and 5 are more than 1 logit below it")
    """
    total, other, far = len(gaps), int((gaps > 0).sum()), int((gaps > FAR).sum())
    if other <= MAX_OTHER_TOKENS * total + 1 and far <= MAX_FAR_TOKENS * total + 1:
        return None
    return (
        f"of its {total} greedy tokens, {total - other} are the local model's choice, "
        f"and {far} are more than {FAR:g} logit below it"
    )
