"""The audit's sheet, key and scores. tests/auditing/test_audit_page.py has the page."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from lit_hallu.audit import audit
from lit_hallu.auditing.sheet import Key
from lit_hallu.benchmarks.captions.labelled import read_labelled
from lit_hallu.data.labels import read_labels
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_records, write_records
from lit_hallu.reporting.examples import thumbnail
from lit_hallu.servers.completions import with_image
from tests.servers.mock_servers import completion, server, text_of  # noqa: F401
from tests.stored import unpack
from tests.tiny_data import noise

# ruff: noqa: F811

PHOTOS = 12
ABSENT = {"cat", "lamp"}
COMMAND = ["runs=[plain.jsonl,tuned.jsonl]", "images=photos", "out=audit", "cache=cache"]


def write_captions(path, captions):
    write_records(path, ({"image": f"p{at}.png", "caption": text} for at, text in enumerate(captions)))


@pytest.fixture
def runs(tmp_path):
    """`plain` has 12 present and 12 absent objects, and `tuned` 20 and 4. Four captions are the same in both."""
    (tmp_path / "photos").mkdir()
    for at in range(PHOTOS):
        noise(at, (64, 48)).save(tmp_path / f"photos/p{at}.png")
    write_captions(tmp_path / "plain.jsonl", ["A dog and a cat."] * PHOTOS)
    write_captions(tmp_path / "tuned.jsonl", ["A dog and a cat."] * 4 + ["A dog on a bench."] * 8)


@pytest.fixture
def labelled(runs, tmp_path):
    """The sheet's rows, filled in."""
    audit(*COMMAND)
    rows = read_records(tmp_path / "audit/sheet/sheet.jsonl")
    for row in rows:
        row["labeller"] = "model: a word list"
        for each in row["objects"]:
            each["verdict"] = "absent" if each["word"] in ABSENT else "present"
    return rows


@pytest.fixture
def scored(tmp_path):
    def score(*files, command=COMMAND):
        for at, rows in enumerate(files):
            write_records(tmp_path / f"labels{at}.jsonl", rows)
        return audit(*command, f"labels=[{','.join(f'labels{at}.jsonl' for at in range(len(files)))}]")

    return score


def values(results, key, part="metrics"):
    return [run[part][f"invented/{key}"]["value"] for run in results.runs.values() if run[part]]


def own_name(row):
    """The file name of a row's photo, which only the key has."""
    return Key.read(Path("audit")).names[row["image"]]


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_sheet_is_the_same_whichever_run_wrote_which_caption(runs, tmp_path):
    audit(*COMMAND)
    audit(*COMMAND, "runs=[tuned.jsonl,plain.jsonl]", "out=swapped")
    sheet = files_in(tmp_path / "audit/sheet")
    assert sheet == files_in(tmp_path / "swapped/sheet")
    assert not [name for name, content in sheet.items() if re.search(rb"plain\.jsonl|tuned", content)]
    rows = read_records(tmp_path / "audit/sheet/sheet.jsonl")
    assert len({row["id"] for row in rows}) == len(rows) == 4 + 2 * 8
    last = {row["image"]: row["caption"] for row in rows if int(own_name(row)[1:-4]) >= 4}
    assert len(set(last.values())) == 2
    audit(*COMMAND, "seed=1", "out=reseeded")
    assert read_records(tmp_path / "reseeded/sheet/sheet.jsonl") != rows


def test_labels_in_any_order_give_each_runs_scores_and_the_paired_change(labelled, scored, tmp_path):
    results = scored(labelled[::-1])
    assert values(results, "rate") == pytest.approx([50, 100 * 4 / 24])
    assert values(results, "present") == [12, 20]
    change = results.change["invented/rate"]
    assert change["low"] < change["value"] == pytest.approx(-100 * 8 / 24)
    assert change["value"] < change["high"] < 0
    assert read_json(tmp_path / "audit/results.json")["runs"] == results.runs
    for text in (str(results), (tmp_path / "audit/report.html").read_text()):
        assert "model-labelled by a word list" in text
    assert values(scored(labelled, command=[*COMMAND, "baseline=tuned.jsonl"]), "present", "change") == [-8]


def test_unsure_objects_enter_no_rate(labelled, scored):
    for each in (each for row in labelled for each in row["objects"] if each["word"] == "bench"):
        each["verdict"] = " Unsure"
    results = scored(labelled)
    assert (values(results, "rate"), values(results, "unsure")) == ([50, 25], [0, 8])


def test_scoring_needs_only_the_key_and_destroys_no_labels(labelled, tmp_path):
    write_records(tmp_path / "audit/sheet/sheet.jsonl", labelled)
    before = files_in(tmp_path / "audit/sheet")
    (tmp_path / "audit/key.json").unlink()
    with pytest.raises(UserError, match=r"no key\.json"):
        audit("out=audit", "labels=audit/sheet/sheet.jsonl")
    audit(*COMMAND)
    write_captions(tmp_path / "tuned.jsonl", ["A bus."] * PHOTOS)
    with pytest.raises(UserError, match="differs in the captions"):
        audit(*COMMAND)
    shutil.rmtree(tmp_path / "photos")
    write_records(tmp_path / "audit/results.json", labelled)
    with pytest.raises(UserError, match="would replace the labels"):
        audit("out=audit", "labels=audit/results.json")
    assert values(audit("out=audit", "labels=audit/sheet/sheet.jsonl"), "present") == [12, 20]
    assert files_in(tmp_path / "audit/sheet") == before


def test_parts_by_several_labellers_add_up(labelled, scored):
    second = [row | {"labeller": "person:"} for row in labelled[7:]]
    results = scored(labelled[:7], second)
    assert values(results, "present") == [12, 20]
    assert not results.scores.agreement
    assert "labelled by a person" in str(results)


def test_two_labellings_give_their_agreement(labelled, scored):
    second = json.loads(json.dumps(labelled))
    for row in second:
        if own_name(row) in ("p0.png", "p1.png"):
            row["objects"] = [{"word": "Dog", "verdict": "present"}, {"word": "cat", "verdict": "present"}]
        if own_name(row) == "p2.png":
            row["objects"].pop()
    results = scored(labelled, second)
    (pair,) = results.scores.agreement
    agreement = {key.partition("/")[2]: estimate["value"] for key, estimate in pair["metrics"].items()}
    chance = (20 * 22 + 11 * 9) / 31**2
    kappa = (29 / 31 - chance) / (1 - chance)
    assert agreement == pytest.approx(
        {"same_verdict": 2900 / 31, "kappa": kappa, "listed_by_both": 3100 / 32, "objects": 31}
    )
    assert values(results, "present") == [13, 21]
    assert "copies of one file" in str(scored(labelled, labelled))


@pytest.mark.parametrize("fault", ["left out", "no verdict"])
def test_a_missing_label_is_named_and_its_photo_leaves_every_run(labelled, scored, fault):
    row = next(row for row in labelled if "bench" in row["caption"])
    row["objects"][0]["verdict"] = None
    results = scored([each for each in labelled if each is not row or fault == "no verdict"])
    assert row["id"] in str(results)
    assert values(results, "present") == [11, 18]
    assert results.metrics["invented/rate"]["n"] == 11


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: [*rows, rows[0]], "more than once \\({id}"),
        (lambda rows: [rows[0] | {"caption": "A bus."}, *rows[1:]], "another caption .*{id}"),
        (lambda rows: [rows[0] | {"objects": [{"word": "dog", "verdict": "yes"}]}], r"row 1 \({id}\).*'yes'"),
        (lambda rows: [rows[0] | {"objects": ["dog"]}], "objects must be a list"),
        (lambda rows: [{"id": rows[0]["id"], "dog": "present"}], "word and verdict, with a row for each object"),
        (lambda rows: [{"id": rows[0]["id"], "word": "dog", "verdict": v} for v in ("present", "absent")], "row 1, 2"),
        (lambda rows: [{"id": rows[0]["id"], "word": "dog", "labeller": by} for by in "ab"], "in their labeller"),
        (lambda rows: [{"id": "x", "objects": []}], "no caption of this sheet"),
        (lambda rows: [row | {"objects": [{"word": "dog"}]} for row in rows], "no verdicts yet"),
    ],
)
def test_faulty_labels_are_refused_by_name(labelled, scored, spoil, message):
    with pytest.raises(UserError, match=message.format(id=labelled[0]["id"])):
        scored(spoil(labelled))


def test_rows_without_ids_join_by_image_and_caption_and_are_not_credited_to_a_person(labelled, scored):
    rows = [{"image": own_name(row), "caption": row["caption"], "objects": row["objects"]} for row in labelled]
    results = scored(rows)
    assert values(results, "present") == [12, 20]
    assert "not stated whether a person or a model" in str(results)
    assert "model-labelled by x" in str(scored(rows, command=[*COMMAND, "labeller=model: x"]))


def test_different_verdicts_on_one_object_are_named(labelled, scored):
    row = next(row for row in labelled if "bench" in row["caption"])
    row["objects"][0]["verdict"] = "absent"
    assert f"dog in {row['image'][7:]}" in str(scored(labelled))


def test_a_vision_judge_labels_each_photo_once_and_blind(labelled, server, scored, tmp_path):
    def respond(request):
        captions = json.loads(re.search(r"^\[.*\]$", text_of(request), re.MULTILINE)[0])
        for caption in captions:
            caption["objects"] = [
                {"word": w, "verdict": "absent" if w in ABSENT else "present"} for w in caption["marked"]
            ]
        lazy = len(server.requests) == 1  # its first reply skips a caption
        return completion(f"<think>Hm.</think>```json\n{json.dumps({'captions': captions[lazy:]})}\n```")

    server.respond = respond
    command = [*COMMAND, "judge.name=seer", f"judge.url={server.url}", "judge.concurrency=1"]
    results = audit(*command)
    assert values(results, "present") == [12, 20]
    assert f"seer at {server.url}" in str(results)
    assert "model-labelled by seer" in (tmp_path / "audit/report.html").read_text()
    assert not re.search(r"plain\.jsonl|tuned", str(server.requests))
    assert server.requests[0]["messages"][0]["content"][0]["type"] == "image_url"
    (pair,) = scored(labelled, command=command).scores.agreement
    assert pair["metrics"]["agreement/same_verdict"]["value"] == 100
    assert len(server.requests) == 2 * PHOTOS + 1


def test_a_stopped_audit_pays_for_no_verdict_twice(runs, server, tmp_path):
    def respond(request):
        captions = json.loads(re.search(r"^\[.*\]$", text_of(request), re.MULTILINE)[0])
        objects = [{"word": "dog", "verdict": "present"}]
        return completion(json.dumps({"captions": [each | {"objects": objects} for each in captions]}))

    server.respond = respond
    command = [*COMMAND, "judge.name=seer", f"judge.url={server.url}"]
    audit(*COMMAND)
    (tmp_path / "audit/results.json").mkdir()
    with pytest.raises(UserError, match=r"results\.json"):
        audit(*command)
    (tmp_path / "audit/results.json").rmdir()
    assert (values(audit(*command), "present"), len(server.requests)) == ([PHOTOS, PHOTOS], PHOTOS)


def test_a_judge_that_labels_nothing_gives_no_score(runs, server):
    server.respond = lambda request: {"error": "Overloaded."}
    with pytest.raises(UserError, match=r"labelled no photo.*Overloaded"):
        audit(*COMMAND, "judge.name=seer", f"judge.url={server.url}", "data.max_val=1")


def test_only_shared_photos_count_and_they_pair_by_content(runs, tmp_path):
    (tmp_path / "photos/other").mkdir()
    shutil.copy(tmp_path / "photos/p1.png", tmp_path / "photos/other/p0.png")
    turned = Image.Exif()
    turned[274] = 6
    noise(99, (64, 48)).save(tmp_path / "photos/000000000007.jpg", exif=turned)
    write_records(
        tmp_path / "a.jsonl", [{"image": "other/p0.png", "text": "A bus."}, {"image_id": 7, "text": "A car."}]
    )
    rows = [("p1.png", "<think>A cat?</think>A van."), ("p2.png", "A cup."), ("000000000007.jpg", None)]
    write_records(tmp_path / "b.jsonl", [{"file_name": name, "response": text} for name, text in rows])
    sheet = audit(*COMMAND, "runs=[a.jsonl,b.jsonl]")
    captions = {sheet.key.names[image]: sorted(texts.values()) for image, texts in sheet.key.photos.items()}
    assert captions == {"p0.png": ["A bus.", "A van."], "000000000007.jpg": ["", "A car."]}
    assert {Image.open(path).size for path in tmp_path.glob("audit/sheet/images/*")} == {(48, 64), (64, 48)}
    assert "b.jsonl has 3" in str(sheet)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs=[plain.jsonl,./plain.jsonl]"], "twice"),
        (["runs=[plain.jsonl,absent]"], "absent, which does not exist"),
        (["runs=[photos]"], "holds no captions"),
        (["images=null"], "images=FOLDER"),
        (["labeller=me"], "labeller does not apply"),
        (["labels=plain.jsonl", "baseline=third"], "no row of this audit"),
    ],
)
def test_mistakes_are_named(runs, arguments, message):
    with pytest.raises(UserError, match=message):
        audit(*COMMAND, *arguments)


def test_run_folders_give_their_captions_and_the_untouched_ones_once(arguments, coco, tmp_path):
    from lit_hallu.caption import caption
    from lit_hallu.evaluate import evaluate

    command = [*arguments(), "benchmarks=[chair]", "data.max_val=3"]
    for name, more in (("plain", []), ("a", ["decoder=sample"]), ("b", ["decoder=sample", "seed=1", "data.seed=0"])):
        evaluate(*command, *more, f"out={name}")
    assert list(audit("runs=[a,b]", "out=1", "cache=cache").key.runs) == ["a, untouched", "a", "b"]
    assert list(audit("runs=[plain,b]", "out=2", "cache=cache").key.runs) == ["plain", "b"]
    assert list(audit("runs=[a,b]", "untouched=false", "out=3", "cache=cache").key.runs) == ["a", "b"]
    first = read_records(tmp_path / "plain/answers/chair.jsonl")[0]
    model = [each for each in arguments() if not each.startswith("data.")]
    caption(*model, f"images={first['image_file']}", "caption.max_new_tokens=5", "out=short")
    sheet = audit("runs=[plain,short]", "out=4", "cache=cache")
    (captions,) = sheet.key.photos.values()
    assert captions[sheet.key.runs["plain"][0]] == first["answer"]
    assert "caption.max_new_tokens differs: plain has 20; short has 5" in str(sheet)


def secret_photos(folder):
    """Photos with "SECRET" in their names and in every kind of metadata, by file name."""
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "SECRET"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "SECRET"
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "SECRET")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + b"SECRET"
    metadata = {"exif": exif, "xmp": b"<x>SECRET</x>", "icc_profile": profile, "comment": "SECRET", "pnginfo": text}
    folder.mkdir()
    kinds = [("jpg", "RGB"), ("jpg", "CMYK"), ("png", "RGB"), ("png", "RGBA"), ("png", "P"), ("webp", "RGB")]
    for at, (suffix, mode) in enumerate(kinds):
        noise(at, (64, 48)).convert(mode).save(folder / f"SECRET{at}.{suffix}", **metadata)
    noise(8, (64, 48)).resize((2400, 1800)).save(folder / "SECRET large.jpg", **metadata)
    exif[ExifTags.Base.Orientation] = 6
    noise(9, (64, 48)).save(folder / "SECRET turned.jpg", **metadata)
    for path in folder.glob("*.jpg"):  # as phones append a video
        path.write_bytes(path.read_bytes() + b"SECRET")
    return {path.name: Picture(path) for path in folder.iterdir()}


def holds_pixels_alone(content):
    image = Image.open(io.BytesIO(content))
    image.load()
    return b"SECRET" not in content and not [name for name in image.info if not name.startswith("jfif")]


def test_only_pixels_go_to_a_labeller_a_judge_and_the_report(server, tmp_path):
    photos = secret_photos(tmp_path / "SECRET")
    write_records(tmp_path / "run.jsonl", ({"image": f"SECRET/{name}", "caption": "A cat."} for name in photos))
    labels = {"captions": [{"number": 1, "objects": [{"word": "cat", "verdict": "absent"}]}]}
    server.respond = lambda request: completion(json.dumps(labels))
    key = audit("runs=[run.jsonl]", "out=audit", "cache=cache", "judge.name=seer", f"judge.url={server.url}").key
    sheet = files_in(tmp_path / "audit/sheet")
    texts = [str(list(sheet)), str(server.requests), (tmp_path / "audit/report.html").read_text()]
    texts += [content.decode() for name, content in sheet.items() if name not in key.photos]
    assert not [text for text in texts if "SECRET" in text or str(tmp_path) in text]
    inlined = [base64.b64decode(each) for each in re.findall(r"base64,([\w+/=]+)", " ".join(texts))]
    assert [holds_pixels_alone(each) for each in [*inlined, *map(sheet.get, key.photos)]] == [True] * 3 * len(photos)
    for image, name in key.names.items():
        shown, original = Image.open(io.BytesIO(sheet[image])), photos[name].open()
        assert shown.size == original.size
        assert shown.format == "JPEG" if "large" in name else shown.tobytes() == original.tobytes()


def test_only_pixels_go_to_a_server_and_into_any_report(tmp_path):
    pictures = [each for name, each in secret_photos(tmp_path / "photos").items() if "large" not in name]
    pictures.append(Picture(tmp_path / "photos/SECRET turned.jpg", size=(64, 48), blackout=((0, 0, 4, 4),)))
    for picture in pictures:
        for url in (with_image(picture, "")[0]["image_url"]["url"], thumbnail(picture)):
            assert holds_pixels_alone(base64.b64decode(url.partition(",")[2])), picture


def test_an_audit_of_version_0_3_keeps_its_scores_and_its_copies_of_the_photos_become_pixels(tmp_path):
    unpack("format2", tmp_path)
    stored, before = read_json(tmp_path / "audit/results.json")["runs"], files_in(tmp_path / "audit/sheet")
    blurred, *copies = sorted(tmp_path.glob("audit/sheet/images/*"))
    Image.new("RGB", (8, 8)).save(blurred)
    for out in ("audit", "anew"):
        results = audit("runs=[plain,tilt]", f"out={out}", "cache=cache", "labels=labels.jsonl")
        assert results.runs == stored
    after = files_in(tmp_path / "audit/sheet")
    assert (after.keys(), after["sheet.jsonl"]) == (before.keys(), before["sheet.jsonl"])
    assert Image.open(blurred).size == (8, 8)
    assert not {path.read_bytes() for path in copies} & set(before.values())


def by_object(rows):
    return pd.json_normalize(rows, "objects", ["id", "image", "caption", "labeller"])


def fenced(rows):
    return "```json\n" + "\n".join(map(json.dumps, rows)) + "\n```"


def in_markdown(table):
    lines = [table.columns, ["---"] * len(table.columns), *table.values]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


LAYOUTS = {
    "table.md": lambda rows, path: path.write_text(f"Here it is:\n\n{in_markdown(by_object(rows))}\nAny more?"),
    "fenced_table.md": lambda rows, path: path.write_text(f"```markdown\n{in_markdown(by_object(rows))}```"),
    "parts.json": lambda rows, path: path.write_text(
        f"[Part 1]\n{fenced([{'labels': rows[:5]}])}\n{fenced([{'labels': rows[5:]}])}\nRun:\n```bash\nls\n```"
    ),
    "captions.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path),
    "json.xlsx": lambda rows, path: pd.DataFrame(r | {"objects": json.dumps(r["objects"])} for r in rows).to_excel(
        path
    ),
    "objects.xlsx": lambda rows, path: by_object(rows).sort_values("word").rename(columns=str.title).to_excel(path),
    "no_ids.csv": lambda rows, path: by_object(rows).drop(columns="id").to_csv(path, sep=";", encoding="utf-8-sig"),
    "fence.jsonl": lambda rows, path: path.write_text(fenced(rows)),
    "fences.md": lambda rows, path: path.write_text(f"Here:\n{fenced(rows[:5])}\n\nMore:\n{fenced(rows[5:])}\nDone!"),
    "table.txt": lambda rows, path: path.write_text(f"Sure.\n\n```csv\n{by_object(rows).to_csv(index=False)}```\n"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_labels_give_the_same_scores_in_every_layout(labelled, scored, tmp_path, name):
    LAYOUTS[name](labelled, tmp_path / name)
    results = audit("out=audit", f"labels={name}")
    assert results.runs == scored(labelled).runs
    assert "model-labelled by a word list" in str(results)


def test_a_table_tells_a_caption_without_objects_from_an_unlabelled_one(tmp_path):
    (tmp_path / "labels.csv").write_text("id,word,verdict\na,,\nb,dog,\nc,dog,absent\nc,cat,present\n")
    assert [(row.complete, len(row.objects)) for row in read_labels("labels.csv")] == [(True, 0), (False, 1), (True, 2)]
    (tmp_path / "labels.csv").write_text("id,objects\na,[]\nb,\n")
    assert [row.objects for row in read_labels("labels.csv")] == [(), None]


@pytest.mark.parametrize("images", ["photos", "audit/sheet/images"])
def test_a_verifier_is_calibrated_on_the_photos_that_a_sheets_labels_stand_for(labelled, tmp_path, images):
    by_object(labelled).to_csv("labels.csv")
    found = read_labelled(["labels.csv"], images, tmp_path / "cache")
    names = [own_name(row) if images == "photos" else row["image"][7:] for row in labelled]
    assert [(each.picture.path.name, each.text) for each in found.captions] == [
        (name, row["caption"]) for name, row in zip(names, labelled, strict=True)
    ]
    assert found.examples.present.count(False) == 12


def test_the_same_command_finishes_an_audit_that_was_killed_in_any_write(labelled, tmp_path, monkeypatch):
    write_records(tmp_path / "labels.jsonl", labelled)
    commands = [[*COMMAND, "data.max_val=2", "labels=labels.jsonl"], ["labels=labels.jsonl"]]
    replace, states = Path.replace, []

    def copy_first(scratch, path):
        """Keeps the folder as a kill would leave it: with a whole scratch file that has not taken its place."""
        states.append((command, shutil.copytree(tmp_path / "whole", tmp_path / f"killed{len(states)}")))
        return replace(scratch, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_first)
        for command in commands:
            audit(*command, "out=whole")
    assert len(states) > 10
    for command, folder in states:
        audit(*command, f"out={folder.name}")
        assert files_in(folder) == files_in(tmp_path / "whole"), folder
