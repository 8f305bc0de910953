"""The reference for interventions: plain hooks on the transformers model, one whole prompt at a time."""

from contextlib import ExitStack
from functools import cache

import torch
import transformers as tf
from PIL import Image

from lit_hallu import Site
from lit_hallu.backbone.loading.weights import vision_blocks


class Plain:
    """The transformers model, with hooks as a researcher would write them. It has no key/value cache."""

    def __init__(self, folder, chat):
        self.model = tf.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager")
        self.chat, self.layers = chat, self.model.get_decoder().layers
        self.inputs = cache(lambda photo, prompt: chat.inputs(Image.open(photo).convert("RGB"), [prompt]))

    def where(self, tokens, ids, end):
        image = (ids == self.chat.image_token).nonzero()[:, 0].tolist()
        named = {"image": image, "text": range(image[-1] + 1, end), "last": [end - 1], "all": range(len(ids))}
        return list(
            (named | {"generated": range(end, len(ids))}).get(tokens)
            or [each % end for each in tokens if tokens != "generated"]
        )

    def hook(self, site, function, ids, end):
        """`function` maps the site's states (tokens, width) to new ones."""

        def changed(states):
            states = states.clone()
            if site.part == "vision":
                return function(states.flatten(0, -2)).view_as(states)
            width = states.shape[2] // 4 if site.part == "head" else states.shape[2]
            at = (0, self.where(site.tokens, ids, end), slice((site.head or 0) * width, ((site.head or 0) + 1) * width))
            states[at] = function(states[at])
            return states

        def after(module, inputs, output):
            return (changed(output[0]), *output[1:]) if isinstance(output, tuple) else changed(output)

        if site.part == "vision":
            return vision_blocks(self.model)[site.layer].register_forward_hook(after, prepend=True)
        block = self.layers[site.layer]
        if site.part in ("head", "projector"):
            projection = block if site.part == "projector" else getattr(block.self_attn, "o_proj", None)
            module = projection or block.self_attn.out_proj
            return module.register_forward_pre_hook(lambda _, inputs: (changed(inputs[0]), *inputs[1:]))
        mlp = getattr(block, "mlp", None) or block.feed_forward
        module = block.self_attn if site.part == "attention" else mlp if site.part == "mlp" else block
        return module.register_forward_hook(after)

    def knock_out(self, layer, knock_out, ids, end):
        def masked(module, inputs, options):
            mask = options["attention_mask"].clone()
            for query in self.where(knock_out.queries, ids, end):
                mask[:, :, query, self.where(knock_out.keys, ids, end)] = torch.finfo(mask.dtype).min
            return inputs, options | {"attention_mask": mask}

        return self.layers[layer].self_attn.register_forward_pre_hook(masked, with_kwargs=True)

    @torch.no_grad()
    def logits(self, photo, prompt, hooks=(), reply=()):
        inputs = dict(self.inputs(photo, prompt))
        shape, tail = inputs["input_ids"].shape, torch.tensor([reply], dtype=torch.long)
        for name, value in inputs.items():
            if value.shape == shape:
                added = tail if name == "input_ids" else torch.full_like(tail, name == "attention_mask")
                inputs[name] = torch.cat([value, added], 1)
        with ExitStack() as stack:
            for first, second in hooks:
                register = self.hook if isinstance(first, Site) else self.knock_out
                stack.enter_context(register(first, second, inputs["input_ids"][0], shape[1]))
            return self.model(**inputs, use_cache=False).logits[0, shape[1] - 1 :]

    def states(self, photo, prompt, sites, reply=()):
        seen = {}
        self.logits(photo, prompt, [(s, lambda x, s=s: seen.setdefault(s, x.clone())) for s in sites], reply)
        return seen
