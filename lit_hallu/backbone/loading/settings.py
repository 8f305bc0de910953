"""Which model to load, and how."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lit_hallu.components import Component, Count, checked


@dataclass
class ModelSettings(Component):
    """`name` is a hub id or a folder. `processor` holds arguments for the model's processor, and may hold a
    `system_prompt`, which opens every conversation.

    `batch_size` limits the rows that run together, and `batch_tokens` those rows times the longest. By default
    both follow from the device's free memory.

    >>> ModelSettings("Qwen/Qwen2-VL-2B-Instruct", processor={"max_pixels": 512 * 512}).dtype
    'auto'
    """

    name: str = ""
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    quantize: Literal["nf4", "int8"] | None = None
    processor: dict[str, Any] = field(default_factory=dict)
    batch_size: Count | None = None
    batch_tokens: Count | None = None

    @property
    def system_prompt(self) -> str | None:
        prompt: str | None = checked("model.processor.system_prompt", str | None, self.processor.get("system_prompt"))
        return prompt

    @property
    def image_arguments(self) -> dict[str, Any]:
        """What transformers' processor takes of `processor`."""
        return {name: value for name, value in self.processor.items() if name != "system_prompt"}
