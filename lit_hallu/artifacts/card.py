"""The model card beside a trained head or edit."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from lit_hallu.files import digest, write_bytes

_SEAL = "\n<!-- Written by lit_hallu, which leaves this file alone once it has been edited: {} -->\n"
_TEXT = """---
{{ card_data }}
---

# Less hallucination for {{ model }}

`{{ file }}` was trained with lit_hallu. It holds only what changed in the base model, and another model refuses it.

```python
from lit_hallu import apply_head

apply_head(model, "{{ file }}")  # the base model, as transformers loads it; a hub id serves in place of the file
```

## Training

```json
{{ facts }}
```
"""


def _sealed(text: str) -> bytes:
    return (text + _SEAL.format(digest(text)[:16])).encode()


def write_card(file: Path, base_model: str, facts: Mapping[str, Any]) -> None:
    """A README.md that someone else wrote, or has edited, stays. `base_model` is a `public_name`."""
    path = file.with_name("README.md")
    if path.exists() or path.is_symlink():
        content = path.read_bytes() if path.is_file() else b""
        if content != _sealed(content.decode(errors="replace").rpartition(_SEAL.partition("{")[0])[0]):
            return
    on_hub = "/" in base_model
    data = ModelCardData(
        base_model=base_model if on_hub else None,
        library_name="lit_hallu",
        pipeline_tag="image-text-to-text",
        tags=["hallucination"],
        base_model_relation="adapter" if on_hub else None,
    )
    card = ModelCard.from_template(
        data,
        template_str=_TEXT,
        model=base_model if on_hub else f"`{base_model or 'a loaded model'}`",
        file=file.name,
        facts=json.dumps(facts, indent=1, default=str, ensure_ascii=False),
    )
    write_bytes(path, _sealed(str(card)))
