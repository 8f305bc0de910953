"""A standard checkpoint with a trained head, written one shard at a time; or with a baseline's edit."""

import logging
import shlex
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from lit_hallu.artifacts.apply import put_into, warn_of_rounding
from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.artifacts.head_file import TENSOR, HeadFile, read_header
from lit_hallu.backbone.loading import Source, embedding_name, load_model, skeleton
from lit_hallu.errors import UserError, writing
from lit_hallu.files import read_json, write_bytes, write_json
from lit_hallu.progress import progress
from lit_hallu.ranks import Ranks
from lit_hallu.servers import image_flags

_METADATA = {"format": "pt"}
_SERVING = """# Serving this model

In this folder, start vLLM or SGLang with:

```bash
{commands}
```

Without `--dtype`, either would cast float32 weights to half precision, and round away much of what was trained. The
processor is the base model's. lit_hallu's `model.processor` settings for this model are `{processor}`.
"""

log = logging.getLogger(__name__)


def _loading_dtype(source: Source) -> str:
    """Loaders cast every weight to one dtype, so only float32 keeps what was trained. Quantised kernels need theirs."""
    keeps_own = source.settings.dtype != "auto" or hasattr(source.config, "quantization_config")
    return source.settings.dtype if keeps_own else "float32"


def serving_commands(source: Source, folder: str | Path) -> str:
    """The lines that start vLLM and SGLang on an export, with its dtype and image settings."""
    starts = {"vLLM": "vllm serve", "SGLang": "python -m sglang.launch_server --model-path"}
    model = shlex.join([str(folder), "--dtype", _loading_dtype(source)])
    flags = image_flags(source.settings.image_arguments)
    return "\n".join(f"{start} {model} {flags.get(name, '')}".strip() for name, start in starts.items())


def _exported_config(config: dict[str, Any], dtype: str, untie: bool = True) -> dict[str, Any]:
    parts = [name for name in ("text_config", "vision_config") if config.get(name)]
    config = {name: value for name, value in config.items() if name != "_name_or_path"}  # it may be a local path
    config |= {name: _exported_config(config[name], dtype, name == "text_config") for name in parts}
    if dtype != "auto":
        config |= {"dtype": dtype} | ({"torch_dtype": dtype} if "torch_dtype" in config else {})
    return config | ({"tie_word_embeddings": False} if untie else {})


def _in_dtype(tensors: dict[str, Tensor], dtype: str) -> dict[str, Tensor]:
    if dtype == "auto":
        return tensors
    return {name: t.to(getattr(torch, dtype)) if t.is_floating_point() else t for name, t in tensors.items()}


def _write_weights(source: Source, head: HeadFile, folder: Path) -> None:
    """The checkpoint's own tensor names are kept. The head gets a shard of its own, in fp32 unless a dtype is set."""
    contents, dtype = {path: read_header(path)[0] for path in source.weight_files}, source.settings.dtype
    places = {name: path for path, names in contents.items() for name in names}
    embedding = f"{embedding_name(skeleton(source))}.weight"
    stored_head = next((name for name in places if name.endswith(TENSOR)), None)
    stored_embedding = next((name for name in places if name.endswith(".".join(embedding.split(".")[-2:]))), None)
    if not (untouched := stored_head or stored_embedding):
        raise UserError(f"{source.settings.name} lacks the weights {TENSOR}.")
    with safe_open(places[untouched], "pt") as file:
        weight = head.weight(before := file.get_tensor(untouched))
    if dtype != "auto":
        warn_of_rounding(head, weight, before.to(getattr(torch, dtype)))

    total = len(contents) + 1
    shards = [folder / f"model-{number:05d}-of-{total:05d}.safetensors" for number in range(1, total + 1)]
    for (path, names), shard in zip(progress("Writing shards", contents.items(), unit="shard"), shards, strict=False):
        if stored_head not in names and dtype == "auto":
            shutil.copyfile(path, shard)
            continue
        tensors = load_file(path)
        if stored_head in tensors:
            former = tensors.pop(stored_head)
            tensors |= {} if stored_embedding else {embedding: former}  # a tied pair, stored under the head's name
        save_file(_in_dtype(tensors, dtype), shard, _METADATA)
    save_file(_in_dtype({stored_head or TENSOR: weight}, dtype), shards[-1], _METADATA)
    index = {name: shard.name for shard in shards for name in read_header(shard)[0]}
    size = sum(shard.stat().st_size for shard in shards)
    write_json(folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": index})


def _write(source: Source, head: HeadFile, folder: Path) -> None:
    source.processor_with({}).save_pretrained(folder)
    dtype = source.settings.dtype
    serving = _SERVING.format(commands=serving_commands(source, "."), processor=source.settings.processor)
    write_bytes(folder / "README.md", serving.encode())
    if isinstance(head, EditFile) or source.adapter:  # the whole model is in memory meanwhile
        model = load_model(source, torch.float32 if dtype == "auto" else getattr(torch, dtype), Ranks())
        put_into(model, head)
        model.save_pretrained(folder)
    else:
        config = read_json(source.folder / "config.json")
        write_json(folder / "config.json", _exported_config(config, _loading_dtype(source)))
        if (generation := source.folder / "generation_config.json").exists():
            shutil.copyfile(generation, folder / generation.name)
        _write_weights(source, head, folder)
    for shard in folder.glob("*.safetensors"):  # safetensors gives its files mode 0600, whatever the umask
        shutil.copymode(folder / "config.json", shard)


def write_checkpoint(source: Source, head: HeadFile, out: Path) -> None:
    """Write the model of `source` with `head` in it, in the dtype of its settings, to a new or empty folder."""
    parent = out if out.exists() else out.parent  # a folder that exists keeps its mode, owner and file system
    folder = parent / f".{out.name}.part"
    if out.exists() and (not out.is_dir() or any(path != folder for path in out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder. Choose another with out=.")
    dtype = source.settings.dtype
    low_rank = source.adapter or (head.path if isinstance(head, EditFile) and head.factors() else None)
    if low_rank and dtype not in ("auto", "float32"):
        raise UserError(
            f"model.dtype={dtype}: merging {low_rank} into half precision would round most of it away. "
            "Export it in float32, or serve the base model with the adapter."
        )
    if isinstance(head, EditFile):
        head.require_weights_only()
    head.require_base(source)
    source.chat  # noqa: B018 (refuses processor settings that cannot work)
    needed = sum(path.stat().st_size for path in source.weight_files) + 4 * skeleton(source).lm_head.weight.numel()
    if isinstance(head, EditFile) or source.adapter or dtype != "auto":
        needed = (4 if dtype in ("auto", "float32") else 2) * skeleton(source).num_parameters()
    with writing(out):
        parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)  # what a killed export left
    if needed > (free := shutil.disk_usage(parent).free):
        raise UserError(f"The export needs {needed / 1e9:.1f} GB, and {parent} has {free / 1e9:.1f} GB free.")
    try:
        with writing(out):
            _write(source, head, folder)
            if parent != out:
                folder.rename(out)
            else:  # loadable only when whole
                for path in sorted(folder.iterdir(), key=lambda path: path.name == "config.json"):
                    path.rename(out / path.name)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    log.info("To serve what was scored, start vLLM or SGLang with:\n%s", serving_commands(source, out))
