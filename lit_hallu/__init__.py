"""Measure, explain and remove object hallucination in vision-language models."""

from pathlib import Path

__version__ = "0.2.0"

# In a checkout, `callbacks` and `recipes` lie beside this package; an installation puts them inside it.
if not (Path(__file__).parent / "recipes").is_dir():
    __path__.append(str(Path(__file__).parent.parent))
