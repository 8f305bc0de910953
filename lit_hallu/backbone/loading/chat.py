"""Text to token ids and back, through the model's own chat template."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from PIL import Image
from torch import Tensor

from lit_hallu.backbone.loading.thinking import Thoughts, without_thinking
from lit_hallu.errors import UserError

_SAMPLE = ("Describe it.",)


def shared_length(rows: Sequence[Sequence[Any]]) -> int:
    """How many leading items all rows have in common."""
    differing = (at for at, items in enumerate(zip(*rows, strict=False)) if len(set(items)) > 1)
    return next(differing, min(map(len, rows)))


class Chat:
    """Takes a model's processor, and gives the ids of prompts and answers, and the text of replies.

    A prompt ends where the answer starts, also for a model that would think first: `notes` then says so.
    `system` is the text of a system turn before every prompt.
    """

    def __init__(self, processor: Any, image_token: int, stop_tokens: Sequence[int], system: str | None = None) -> None:
        self.processor, self.system = processor, system
        self.tokenizer = processor.tokenizer
        self.image_token = image_token
        template = processor.chat_template
        template = template["default"] if isinstance(template, dict) else template
        if system:
            self._require_system(template, system)
        self.template, self.notes = without_thinking(template, self._render)
        self._thoughts = Thoughts(self.tokenizer)
        self.stop_tokens = {*stop_tokens, self.tokenizer.eos_token_id} - {None}

    def _conversation(self, turns: Sequence[str], image: dict[str, Any] | None) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = [
            {"role": "assistant" if index % 2 else "user", "content": [{"type": "text", "text": text}]}
            for index, text in enumerate(turns)
        ]
        if image is not None:
            messages[0]["content"].insert(0, {"type": "image", **image})
        system = [{"role": "system", "content": [{"type": "text", "text": self.system}]}] if self.system else []
        return system + messages

    def _require_system(self, template: str, system: str) -> None:
        try:
            if system.strip() not in self._render(template, None):
                raise TemplateError("it leaves the text out")
        except TemplateError as error:
            raise UserError(f"This model's chat template takes no model.processor.system_prompt: {error}.") from None

    def _render(self, template: str, reply: str | None) -> str:
        messages = self._conversation([*_SAMPLE, reply] if reply else _SAMPLE, None)
        options = {"chat_template": template, "add_generation_prompt": not reply, "tokenize": False}
        return str(self.tokenizer.apply_chat_template(messages, **options))

    def _ids(self, turns: Sequence[str], image: bool = True, **options: bool) -> list[int]:
        """The image is one unexpanded placeholder. Control tokens that occur in the turns stay text."""
        return self.tokenizer.apply_chat_template(
            self._conversation(turns, {} if image else None),
            chat_template=self.template,
            tokenize=True,
            return_dict=False,
            sanitize_control_tokens=True,
            **options,
        )

    def inputs(self, image: Image.Image | None, turns: Sequence[str] = _SAMPLE) -> dict[str, Tensor]:
        """The processor's own output, for a prompt of ours. Users' text goes through `prompt`."""
        return dict(
            self.processor.apply_chat_template(
                self._conversation(turns, None if image is None else {"image": image}),
                chat_template=self.template,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
        )

    def split(self, ids: list[int]) -> tuple[int, int]:
        """Where the image ends in the ids from `inputs(image)`, and where its placeholder ends in the template.

        All before that point is the same for every prompt, so the processor runs once for each image.
        """
        plain = self._ids(_SAMPLE, add_generation_prompt=True)
        if self.image_token not in ids:
            raise UserError("This model's prompts hold no image tokens.")
        after_image = ids[::-1].index(self.image_token)
        tail = min(after_image, shared_length([ids[::-1], plain[::-1]]))
        cut = len(plain) - tail
        if shared_length([plain, self._ids(["Why?"], add_generation_prompt=True)]) < cut:
            raise UserError("This model's chat template must put the image before the text.")
        return len(ids) - tail, cut

    def prompt(self, turns: Sequence[str], cut: int | None) -> list[int]:
        """The ids that follow the image, or the whole prompt without an image if `cut` is None."""
        if cut is None:
            return self._lead + self._ids(turns, image=False, add_generation_prompt=True)
        return self._ids(turns, add_generation_prompt=True)[cut:]

    def prompt_with_token(self, turns: Sequence[str], token: int) -> list[int]:
        """The whole prompt, with one token where the image would be."""
        marks = {self.image_token, self.tokenizer.convert_tokens_to_ids(str(self.processor.image_token))}
        ids = self._ids(turns, add_generation_prompt=True)
        return self._lead + [token if each in marks else each for each in ids]

    def answer(self, text: str) -> tuple[int, ...]:
        """The ids that the model would generate to say `text` and end its turn."""
        ids = self._ids([*_SAMPLE, text.strip()], continue_final_message=True)
        return (*ids[shared_length([ids, self._opening]) :], self.end_token)

    def within_sentence(self, word: str) -> tuple[int, ...]:
        """The ids of a word that follows another."""
        return self.answer(f"a {word}")[len(self.answer("a")) - 1 : -1]

    @cached_property
    def _lead(self) -> list[int]:
        """What the processor puts before the template: a start token, or nothing."""
        whole: list[int] = self.inputs(None)["input_ids"][0].tolist()
        return whole[: len(whole) - len(self._ids(_SAMPLE, image=False, add_generation_prompt=True))]

    @cached_property
    def _opening(self) -> list[int]:
        return self._ids(_SAMPLE, add_generation_prompt=True)

    @cached_property
    def end_token(self) -> int:
        closed = self._ids([*_SAMPLE, "Yes"])
        tail = closed[shared_length([closed, self._opening]) :]
        return next((token for token in tail if token in self.stop_tokens), self.tokenizer.eos_token_id)

    @cached_property
    def yes_no(self) -> list[int]:
        yes, no = self.answer("Yes")[0], self.answer("No")[0]
        if yes == no:
            raise UserError(
                f"Under this model's chat template, the answers Yes and No both start with the token "
                f"{self.tokenizer.convert_ids_to_tokens(yes)!r}, so their logits cannot be compared. The template's "
                "generation prompt must end where an answer starts."
            )
        return [yes, no]

    @cached_property
    def vocabulary(self) -> list[str]:
        """Each token's text in the middle of a reply, with the space before it. Special tokens have none."""
        lead = self.answer("a")[:-1]
        texts = self.tokenizer.batch_decode(
            [[*lead, token] for token in range(len(self.tokenizer))],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        start = len(self._decode(lead))
        return [text[start:] for text in texts]

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def text(self, tokens: Sequence[int]) -> str:
        """The answer, without any thinking."""
        places = self._thoughts.answer(tokens)
        return self._decode(tokens[places.start : places.stop]).strip()

    def cut_off_thinking(self, tokens: Sequence[int]) -> bool:
        """Whether the reply ends inside a thought, and so holds no answer."""
        return self._thoughts.answer(tokens).stop < len(tokens) and not self.text(tokens)

    def offsets(self, tokens: Sequence[int]) -> list[tuple[int, int]]:
        """Each token's characters in `text(tokens)`, found by decoding: encoding again may give other ids."""
        places = self._thoughts.answer(tokens)
        offsets = self._offsets(tokens[places.start : places.stop])
        end = offsets[-1][1] if offsets else 0
        return [(0, 0)] * places.start + offsets + [(end, end)] * (len(tokens) - places.stop)

    def _offsets(self, tokens: Sequence[int]) -> list[tuple[int, int]]:
        whole = self._decode(tokens)
        lead = len(whole) - len(whole.lstrip())
        size = len(whole.strip())
        offsets, start = [], 0
        for index in range(len(tokens)):
            so_far = self._decode(tokens[: index + 1])
            end = max(start, len(so_far) if whole.startswith(so_far) else shared_length([so_far, whole]))
            inside_character = len(so_far) > end
            first, last = (min(max(place - lead, 0), size) for place in (start, end + inside_character))
            offsets.append((first, last))
            start = end
        return offsets
