import csv
import shutil
import sys
from collections import Counter

import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from lit_hallu.backbone.engine import BatchedEngine
from lit_hallu.backbone.engine.sampling import Sampler, choose
from lit_hallu.caption import _print, caption
from lit_hallu.checking.extraction import Extractor, Online, build_lexicon, save_lexicon
from lit_hallu.checking.verifiers import ClipScore, Query, TokenProbability, top_k_probability
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.decoding import Decoder, Rescoring, filter_aggregate
from lit_hallu.decoding.best_of_n import BestOfN
from lit_hallu.decoding.candidates import Checked, best
from lit_hallu.decoding.remarks import remarks
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.files import read_records
from lit_hallu.fit import fit
from lit_hallu.messages import Draw, Prompt, Reply
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from lit_hallu.objects.spans import units
from tests import tiny_models

LEXICON = Lexicon.read(BUILTIN)


def checked(text, truncated=False, **confidence):
    return Checked(Reply(text, truncated), LEXICON.mentions(text), confidence)


def without_data(arguments):
    return [each for each in arguments() if not each.startswith("data.root")]


def decoder(backbone, name, *arguments):
    return build.component(Settings(arguments), "decoder", name).bind(backbone)


def test_sampling_follows_the_tempered_top_k_distribution():
    logits = torch.tensor([0.0, 2.0, 1.0, 1.5]).expand(4000, -1)
    samplers = [Sampler.of(Prompt(None, "a", draw=Draw(0.5, 3, 0, index))) for index in range(4000)]
    counts = Counter(choose(logits, samplers))
    assert [counts[token] / 4000 for token in range(4)] == pytest.approx([0, 0.665, 0.090, 0.245], abs=0.02)


def test_lpfv_is_a_product_over_the_top_k():
    logits = torch.tensor([[0.4, 0.3, 0.2, 0.1], [0.1, 0.1, 0.2, 0.6]]).log()
    assert top_k_probability(logits, torch.tensor([1, 3]), 2) == pytest.approx(3 / 7 * 6 / 8)
    assert top_k_probability(logits, torch.tensor([2, 3]), 2) == 0


def test_a_caption_without_objects_does_not_win_by_default():
    candidates = [
        checked("A nice day."),
        checked("A dog, a dog, a cat.", dog=0.1, cat=0.4),
        checked("A bus.", bus=0.22),
    ]
    assert [candidate.score for candidate in candidates] == [None, pytest.approx(0.2), 0.22]
    assert (best(candidates), best([candidates[0], checked("A bus.", bus=0.0)])) == (2, 1)


def test_the_filter_goes_by_mentions_and_not_by_substrings():
    text = "A red carpet, and two Cars. Some men watch TV; a dog sleeps."
    candidate = checked(text, car=0.01, man=0.0, tv=0.9, dog=0.011)

    def kept(kind):
        return [unit.text.strip() for unit in filter_aggregate.split(candidate, kind, 0.01) if not unit.doubtful]

    assert (kept("clause"), kept("sentence")) == (["A red carpet,", "a dog sleeps."], [])


@given(st.text('ab .,!\n1*"é', max_size=40), st.sampled_from(["clause", "sentence"]))
def test_units_add_up_to_the_text(text, kind):
    assert "".join(text[start:end] for start, end in units(text, kind)) == text


def test_merging_adds_only_sentences_with_new_verified_objects():
    sure = {"dog": 1, "cat": 1, "bus": 1, "cup": 1, "bed": 1, "car": 0}
    texts = ["A dog runs. A bus stops. A cup and a car. A bed is", "It is day. A dog and a cat play. A bus waits."]
    found = [filter_aggregate.split(checked(text, True, **sure), "sentence", 0.5) for text in [*texts, "A cat. A cup!"]]
    kept = [[unit for unit in each if not unit.doubtful] for each in found]
    assert filter_aggregate.merge(kept) == "It is day. A dog and a cat play. A bus waits. A cup!"


@pytest.mark.parametrize("method", ["merge", "text"])
def test_when_nothing_survives_the_best_candidate_is_marked(backbone_of, method, monkeypatch):
    chosen = decoder(backbone_of("llava"), "filter_aggregate", f"aggregate.method={method}", "verify.threshold=0.5")
    monkeypatch.setattr(chosen, "candidates", lambda *_: [[checked("A dog.", dog=0.1), checked("A cat.", cat=0.2)]])
    (reply,) = chosen.generate([Prompt(None, "Describe.")], 5)
    assert (reply.text, reply.details["fallback"]) == ("A cat.", True)
    assert [candidate["dropped"] for candidate in reply.details["candidates"]] == [["A dog."], ["A cat."]]
    assert "1 of 1 images" in remarks([reply])[0]


@pytest.mark.parametrize(("method", "recheck"), [("text", False), ("image", True)])
def test_the_models_aggregation(backbone_of, pictures, method, recheck, monkeypatch):
    backbone, asked = backbone_of("llava"), []
    options = [f"aggregate.method={method}", f"aggregate.recheck={recheck}", "aggregate.unit=clause"]
    chosen = decoder(backbone, "filter_aggregate", *options, "verify.threshold=0.5")
    monkeypatch.setattr(chosen, "candidates", lambda *_: [[checked("A dog, a cat.", dog=1, cat=0), checked("Sun.")]])
    monkeypatch.setattr(chosen.verifier, "confidences", lambda queries: [q.mention.word == "dog" for q in queries])
    monkeypatch.setattr(
        backbone, "generate", lambda prompts, *_: asked.extend(prompts) or [Reply("A dog. A bus.", False)]
    )
    (reply,) = chosen.generate([Prompt(pictures[0], "Describe.")], 5)
    assert asked == [
        Prompt(pictures[0] if method == "image" else None, filter_aggregate.REQUEST.format("A dog,||Sun."))
    ]
    assert reply.text == ("A dog." if recheck else "A dog. A bus.")


class Scripted:
    def __init__(self, *replies):
        self.replies = replies

    def generate(self, prompts, *_, **__):
        return [Reply(text, False) for text, _ in zip(self.replies, prompts, strict=True)]


def test_an_unparsed_list_is_counted_and_is_not_no_objects(tmp_path):
    texts = ["Two lamps near a dog.", "A calm mood.", "A cat and a lamp.", "A bus."]
    model = Scripted('Objects: ["Lamps", "unicorn"]', "[]", "I see a cat", '["girl", "duck"]')
    found = Online(model, LEXICON)(texts)
    words = [[text[m.start : m.end] for m in each.mentions] for text, each in zip(texts, found, strict=True)]
    assert (words, [each.unparsed for each in found]) == ([["lamps"], [], ["cat"], ["bus"]], [False, False, True, True])

    lexicon, unparsed = build_lexicon(Scripted('["lamp", "dog"]', "[]", '["lamp"]', "?"), texts, size=1)
    save_lexicon(lexicon, tmp_path / "objects.txt")
    assert (Lexicon.read(tmp_path / "objects.txt").classes, unparsed) == ({"lamp": ()}, 1)


@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_sharing_changes_no_candidate_and_no_score(family, backbone_of, pictures, passes, first_passes, monkeypatch):
    prompts = [Prompt(picture, "Describe.") for picture in pictures[:2]]
    together = backbone_of(family, "together")
    _ = together.head
    passes.update(encode=0)
    first_passes.clear()
    verified, states = [], BatchedEngine.answer_states
    monkeypatch.setattr(BatchedEngine, "answer_states", lambda self, rows: verified.extend(rows) or states(self, rows))
    shared = decoder(together, "best_of_n", "sample.n=4", "verify.method=question").generate(prompts, 12)
    assert (passes["encode"], first_passes) == (2, [2, 2])
    assert len(verified) == sum(len({w for c in reply.details["candidates"] for w in c["objects"]}) for reply in shared)

    alone = decoder(backbone_of(family, "alone", batch_size=1), "best_of_n", "sample.n=3", "verify.method=question")
    for one, other in zip(alone.generate(prompts, 12), shared, strict=True):
        assert len({candidate["text"] for candidate in other.details["candidates"]}) > 1
        for single, batched in zip(one.details["candidates"], other.details["candidates"], strict=False):
            assert (single["text"], single["objects"]) == (batched["text"], pytest.approx(batched["objects"], abs=1e-4))


def test_a_words_own_probability(backbone_of, pictures, tiny):
    backbone, prompt = backbone_of("llava"), Prompt(pictures[0], "Describe.")
    tokens = backbone.chat.answer("a dog and a hot dog")
    reply = Reply(backbone.chat.text(tokens), False, tokens)
    (found,) = TokenProbability().bind(backbone)([Query(prompt, reply, LEXICON.mentions(reply.text)[0])])
    inputs = backbone.chat.inputs(pictures[0].open(), ["Describe."])
    ids = torch.cat([inputs["input_ids"], torch.tensor([tokens[:1]])], 1)
    logits = tf.AutoModelForImageTextToText.from_pretrained(tiny("llava"))(ids, inputs["pixel_values"]).logits
    assert found == pytest.approx(logits[0, -1].softmax(0)[tokens[1]].item(), rel=1e-3)


def test_clipscore_is_clips_own_cosine(backbone_of, pictures, tmp_path):
    words = tiny_models.tokenizer("</s>", [])
    text = tiny_models.text(words, "clip_text_model", max_position_embeddings=32, eos_token_id=2)
    torch.manual_seed(1)
    model = tf.CLIPModel(
        tf.CLIPConfig(text_config=text, vision_config=tiny_models.vision("clip_vision_model"), projection_dim=2)
    )
    processor = tf.CLIPProcessor(
        tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}), words
    )
    model.text_projection.weight.data.neg_()  # with this seed all cosines would be negative
    for part in (model, processor):
        part.save_pretrained(tmp_path / "clip")
    mentions = LEXICON.mentions("a dog, a bus, a cat, a table, a horse, a pizza")
    claims = [Query(Prompt(picture, ""), None, mention) for picture in pictures for mention in mentions]
    found = ClipScore(clip_model="clip").bind(backbone_of("llava"))(claims)
    texts = [f"a photo of a {mention.word}" for mention in mentions]
    output = model(**processor(text=texts, images=[p.open() for p in pictures], padding=True, return_tensors="pt"))
    assert max(found) > 0
    assert found == pytest.approx(
        (2.5 * output.image_embeds @ output.text_embeds.T).clamp(min=0).flatten().tolist(), abs=1e-4
    )


def test_caption_takes_a_file_a_folder_or_a_glob(arguments, pictures, tmp_path):
    folder = shutil.copytree(pictures[0].path.parent, tmp_path / "my [photos], é/deeper").parent
    (folder / "notes.txt").write_text("")
    (folder / "._0.png").write_text("")
    shown = []
    command = [*without_data(arguments), "decoder=filter_aggregate", "model.batch_size=6"]
    captions = caption(*command, f"images={folder}", show=lambda path, reply: shown.append((path, reply)))
    records = read_records(captions.folder / "captions.jsonl")
    assert shown == list(captions)
    assert [(record["image"], record["caption"]) for record in records] == [(str(p), reply.text) for p, reply in shown]
    assert len(records) == 4
    assert [set(candidate) for candidate in records[0]["candidates"]] == [
        {"text", "objects", "score", "unparsed", "dropped"}
    ] * 3
    ((path, alone),), batched = caption(*command, f"images={shown[1][0]}"), shown[1][1]
    assert (path, alone.text) == (shown[1][0], batched.text)
    for one, other in zip(alone.details["candidates"], batched.details["candidates"], strict=True):
        assert (one["text"], one["objects"]) == (other["text"], pytest.approx(other["objects"], abs=1e-4))
    assert [path.name for path, _ in caption(*command, "images=my*/**/[12].png")] == ["1.png", "2.png"]
    with pytest.raises(UserError, match="holds no image"):
        caption(*command, "images=absent")


def test_a_caption_cannot_command_the_terminal(capsys):
    _print("photo.jpg", Reply("a\x1b[2Jb\nc", False))
    assert capsys.readouterr().out == "photo.jpg\na\ufffd[2Jb\nc\n\n"


def test_online_extraction_by_a_model_that_cannot_do_it(arguments, pictures):
    command = [*without_data(arguments), f"images={pictures[0].path}", "decoder=best_of_n", "sample.n=2"]
    assert "could not be parsed for 2 of 2" in str(caption(*command, "extract.mode=online"))
    with pytest.raises(UserError, match="listed no object"):
        caption(*command, "extract.mode=offline")


def test_offline_extraction_without_a_data_set_reads_the_models_own_captions(arguments, pictures, monkeypatch):
    read = []
    monkeypatch.setattr("lit_hallu.commands.config.build.training_captions", None)
    monkeypatch.setattr(
        "lit_hallu.checking.extraction.build_lexicon", lambda _, texts, __: read.extend(texts) or (LEXICON, 0)
    )
    command = [*without_data(arguments), f"images={pictures[0].path}"]
    captions = caption(*command, "decoder=best_of_n", "sample.n=2", "extract.mode=offline")
    assert read == [reply.text for _, reply in caption(*command)]
    assert (captions.folder / "objects.txt").exists()


def test_a_decoder_combines_with_a_head_in_evaluation(arguments):
    trained = fit(*arguments(), "trainer.max_epochs=1")
    command = [*arguments(), "decoder=best_of_n", "sample.n=2", "extract.mode=predefined"]
    alone, both = evaluate(*command), evaluate(*command, f"head={trained.folder}")
    assert alone.baseline == both.baseline == trained.baseline
    assert both.metrics["popev2/auroc"] == trained.metrics["popev2/auroc"]
    captions = [
        [row["answer"] for row in read_records(r.folder / "answers/chair.jsonl")] for r in (trained, alone, both)
    ]
    assert captions[0] != captions[1] != captions[2] != captions[0]
    assert "flatters" in str(both)


def test_sweeps_reuse_candidates_and_verifiers_get_their_curves(arguments, passes):
    command = [*arguments(), "decoder=filter_aggregate", "benchmarks=[chair,verification]"]
    results = evaluate(*command)
    rows = read_records(results.folder / "answers/verification.jsonl")
    for key, method in (("auroc", "checker"), ("auroc_combined", "combined"), ("auroc_lpfv", "lpfv")):
        expected = roc_auc_score([row["present"] for row in rows], [row["confidence"][method] for row in rows])
        assert results.metrics[f"verification/{key}"]["value"] == pytest.approx(100 * expected)
    assert (results.folder / "roc.pdf").exists()

    passes.update(read=0)
    swept = evaluate(*command, "sweep.n=[1,3]", "sweep.thresholds=[-1,0.9]", "sweep.timed_images=0")
    assert passes["read"] == 0
    with (swept.folder / "sweep.csv").open() as file:
        lengths = {
            (r["decoder"], r["setting"]): float(r["value"]) for r in csv.DictReader(file) if r["measure"] == "length"
        }
    assert lengths["filter_aggregate", "3"] == pytest.approx(results.metrics["chair/length"]["value"])
    assert lengths["filter_aggregate", "-1.0"] != lengths["filter_aggregate", "0.9"]
    timed = evaluate(*command, "sweep.n=[2]", "sweep.timed_images=1")
    assert (timed.folder / "sweep.csv").read_text().count("seconds") == 3
    assert passes["read"] > 0


OWN_DECODER = """
from dataclasses import dataclass
from lit_hallu.decoding import Rescoring

@dataclass
class Mine(Rescoring):
    sign: float = {default}

    def score(self, logits):
        return {minus}self.sign * logits[:, 0]
"""


def test_editing_a_users_decoder_or_its_default_serves_no_old_reply(backbone_of, pictures, tmp_path, monkeypatch):
    backbone, prompts = backbone_of("llava"), [Prompt(pictures[0], "Describe.")]
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def written(default, minus):
        (tmp_path / "my_decoder.py").write_text(OWN_DECODER.format(default=default, minus=minus))
        monkeypatch.delitem(sys.modules, "my_decoder", raising=False)
        return decoder(backbone, "my_decoder.Mine").generate(prompts, 6)[0].tokens

    greedy = backbone.generate(prompts, 6)[0].tokens
    assert written(1.0, "") == greedy
    assert written(-1.0, "") == written(1.0, "-") != greedy


def test_a_decoder_without_a_model_or_with_misshapen_scores_says_so(backbone_of, pictures):
    class Transposed(Rescoring):
        def score(self, logits):
            return logits[:, 0].T

    prompts = [Prompt(pictures[0], "Describe.")]
    with pytest.raises(UserError, match="no model yet"):
        Transposed().generate(prompts, 2)
    with pytest.raises(UserError, match=r"Transposed.score must return \(replies, vocabulary\)"):
        Transposed().bind(backbone_of("llava")).generate(prompts, 2)


def test_binding_leaves_the_original_free_for_another_model(backbone_of):
    free, one, other = BestOfN(verifier="question"), backbone_of("llava"), backbone_of("qwen2_vl")
    first, second = free.bind(one), free.bind(other)
    assert (first.verifier.backbone, first.extractor.backbone, second.verifier.backbone) == (one, one, other)
    assert isinstance(first, Decoder) and first.bind(one) is first
    with pytest.raises(UserError, match="no model yet"):
        _ = free.verifier.backbone


def test_the_open_mode_verifies_words_outside_any_list_once(backbone_of):
    (extraction,) = Extractor(mode="open").bind(backbone_of("llava"))(
        ["Two helmets lie on a tablecloth. The helmet is red."]
    )
    assert [mention.word for mention in extraction.mentions] == ["helmet", "tablecloth", "helmet"]


@pytest.mark.parametrize(
    ("name", "kind"), [("filter_aggregate", filter_aggregate.FilterAggregate), ("best_of_n", BestOfN)]
)
def test_every_object_is_checked_unless_a_word_list_is_named(name, kind, backbone_of):
    def checked_words(bound):
        return [mention.word for mention in bound.extractor(["A dog lies on a tablecloth."])[0].mentions]

    backbone = backbone_of("llava")
    for default in (decoder(backbone, name), kind().bind(backbone)):
        assert checked_words(default) == ["dog", "tablecloth"]
    for listed in ("extract.lexicon=builtin", "extract.mode=predefined"):
        assert checked_words(decoder(backbone, name, listed)) == ["dog"]
    for model in ("llava15_7b", "llava15_13b", "qwen25vl7b"):
        paper = build.extractor(Settings([f"recipe=self_validation_{model}"]))
        assert (paper.mode, paper.lexicon) == ("predefined", "standard")


def test_claim_by_claim_only_the_doubted_words_go_and_nothing_is_said_twice(backbone_of, pictures, monkeypatch):
    backbone = backbone_of("llava")
    texts = [
        "A man wears a red shirt and a tall hat. A dog sleeps on a wooden bench. There is a",
        "A woman waits. She is holding a cup. The shirt is blue.",
    ]
    monkeypatch.setattr(backbone, "generate", lambda *_, **__: [Reply(text, True) for text in texts])
    monkeypatch.setattr(
        "lit_hallu.checking.checker.Checker.confidences",
        lambda self, queries: [not {"tall?", "dog", "waiting?"} & set(query.question.split()) for query in queries],
    )
    chosen = decoder(backbone, "filter_aggregate", "aggregate.unit=claim", "sample.n=2")
    (reply,) = chosen.generate([Prompt(pictures[0], "Describe.")], 5)
    assert reply.text == "A man wears a red shirt and a hat. There is a woman. The woman is holding a cup."
    assert reply.details["candidates"][0]["details"]["The man's hat is tall."] == 0
