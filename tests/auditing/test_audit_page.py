"""The labelling page, opened from disk in Chromium and in Firefox."""

import json
import shutil
import time
from pathlib import Path

import pytest

from lit_hallu.audit import audit
from lit_hallu.files import read_records, write_records
from tests.browsers import WINDOW, Chromium, Firefox
from tests.stored import unpack
from tests.tiny_data import noise

MARKUP = '</script><img src=x onerror="document.title=1">'
MANY = "dog cat bench lamp bus car cup chair horse clock vase bottle table sofa boat bird".split()  # noqa: SIM905
LONG = " ".join(f"There is a {word}, and it is very nice to look at, whether it is near or far." for word in MANY)
CAPTIONS = {
    "pair": ["\N{DOG FACE} A dog and a cat in a kitchen.", "Two dogs near a lamp in a kitchen."],
    "markup": [f"A bus. {MARKUP}"] * 2,
    "long": [LONG, f"It is nice. {LONG}"],
    "bare": ["It is very nice."] * 2,
    "half": ["A truck.", "It is very dark."],
    "details": ["\N{DOG FACE} A red bus and a black cat on a bench. Red, I say.", "The bus is red."],
}
# Records errors and questions, and answers the questions with `window.answer`.
WATCH = """void (window.errors = [], window.asked = [], window.answer = true,
    window.addEventListener("error", (event) => window.errors.push(event.message)),
    window.confirm = (text) => (window.asked.push(text), window.answer))"""
# Whether an element lies within the window, and within every box that clips it.
IN_VIEW = """(each) => {
    const own = each.getBoundingClientRect();
    const boxes = [{left: 0, top: 0, right: innerWidth, bottom: innerHeight}];
    for (let outer = each.parentElement; outer; outer = outer.parentElement)
        if (getComputedStyle(outer).overflowY !== "visible") boxes.push(outer.getBoundingClientRect());
    return own.height > 0 && boxes.every((box) => own.left >= box.left - 1 && own.top >= box.top - 1
        && own.right <= box.right + 1 && own.bottom <= box.bottom + 1);
}"""


def write_audit(folder, out, details=False):
    audit(f"runs=[{folder}/0.jsonl,{folder}/1.jsonl]", f"out={out}", f"cache={folder}/cache", f"details={details}")
    return out / "sheet"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for at, name in enumerate(CAPTIONS):
        noise(at, (64, 48)).save(folder / f"{name}.png")
    for run in (0, 1):
        write_records(folder / f"{run}.jsonl", ({"image": f"{n}.png", "caption": t[run]} for n, t in CAPTIONS.items()))
    write_audit(folder, folder / "audit")
    write_audit(folder, folder / "detailed", details=True)
    return folder


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def browser(request, tmp_path_factory):
    with request.param.started(tmp_path_factory.mktemp("browser")) as started:
        yield started


class Labeller:
    """Works the page with keys and clicks, and reads what it shows."""

    def __init__(self, browser, folder):
        self.browser = browser
        self.open(folder)

    def open(self, folder=None):
        self.folder = folder or self.folder
        self.browser.visit(self.folder / "sheet.html")
        self.browser.run(WATCH)

    def each(self, selector, function):
        return self.browser.run(f"[...document.querySelectorAll({json.dumps(selector)})].map({function})")

    def texts(self, selector):
        return self.each(selector, "(each) => each.textContent")

    def wait_for(self, selector, text):
        deadline = time.monotonic() + 60
        while text not in (shown := " ".join(self.texts(selector))):
            assert time.monotonic() < deadline, shown
            time.sleep(0.02)

    def keys(self, keys):
        for key in keys:
            self.browser.press(key)

    def click(self, selector, times=1, index=0):
        box = self.each(selector, "(each) => each.getBoundingClientRect().toJSON()")[index]
        self.browser.click_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, times)

    def choose(self, name, choice, times=1):
        self.click(f".claim[aria-label^='{name}'] .{choice}", times)

    def go_to(self, photo):
        images = {row["image"]: row["caption"] for row in read_records(self.folder / "sheet.jsonl")}
        place = [caption in CAPTIONS[photo] for caption in images.values()].index(True)
        steps = place + 1 - int(self.texts("#place")[0].split()[1])
        self.keys("→" * steps + "←" * -steps)

    @property
    def verdicts(self):
        pairs = self.each(".claim [aria-pressed=true]", "(each) => [each.parentElement.ariaLabel, each.textContent]")
        return {name.replace("dogs", "dog"): verdict for name, verdict in pairs}

    @property
    def finished(self):
        return int(self.texts("#progress")[0].split()[0])

    def save(self, name="labels.jsonl"):
        """The verdicts of each caption in the saved file, without the captions that it leaves unlabelled."""
        self.browser.download(lambda: self.click("#save"), Path(name).absolute())
        rows = (row for row in read_records(Path(name)) if row["objects"] is not None)
        return {row["caption"]: {each["word"]: each["verdict"] for each in row["objects"]} for row in rows}

    def load(self, name):
        self.browser.choose_file(Path(name).absolute())


@pytest.fixture
def page(browser, written, tmp_path):
    with browser.session():
        yield Labeller(browser, shutil.copytree(written / "audit/sheet", tmp_path / "a #1 100% é"))
        assert browser.run("window.errors") == []


def test_a_person_labels_reloads_and_saves(page, written):
    page.go_to("pair")
    assert sorted(page.texts("mark")) == ["cat", "dog", "dogs", "lamp"]
    page.choose("dog", "present")
    page.choose("cat", "absent")
    page.choose("lamp", "strike")
    page.keys("azebra\n")
    assert "No caption of this photo" in page.texts("#message")[0]
    page.browser.run("document.getElementById('word').value = ''")
    page.keys("Kitchen\n3")
    place = 1 + ["Two dogs" in text for text in page.texts(".caption")].index(True)
    page.click(f"[aria-label='Count Kitchen in caption {place}']")
    page.click("#labeller")
    page.keys("x1\n")
    page.open()
    page.go_to("markup")
    assert page.texts(".caption") + page.texts("title") == [f"A bus. {MARKUP}", "Label the objects"]
    page.keys("2" + "x" * (len(page.texts(".object")) - 1))
    expected = {
        CAPTIONS["pair"][0]: {"dog": "present", "cat": "absent", "kitchen": "unsure"},
        CAPTIONS["pair"][1]: {"dogs": "present"},
        CAPTIONS["markup"][0]: {"bus": "absent"},
    }
    assert (page.finished, page.save()) == (2, expected)
    assert page.each("#photo", "(each) => each.naturalWidth") == [64]
    results = audit(f"out={written}/audit", "labels=labels.jsonl")
    assert [run["metrics"]["invented/rate"]["value"] for run in results.runs.values()] == pytest.approx([200 / 3, 50])
    assert "labelled by a person (x1)" in str(results)

    page.click("#clear")
    assert page.finished == 0
    page.keys("u")
    assert page.finished == 2
    page.click("#clear")
    page.load("labels.jsonl")
    page.wait_for("#progress", "2 of 6")
    page.save("again.jsonl")
    assert Path("again.jsonl").read_bytes() == Path("labels.jsonl").read_bytes()


def test_each_sheet_has_its_own_store(page, written, tmp_path):
    first = page.folder
    page.go_to("pair")
    page.choose("cat", "absent")
    for second in (write_audit(written, tmp_path / "second"), shutil.copytree(first, tmp_path / "copy")):
        page.open(second)
        page.go_to("pair")
        assert page.verdicts == {}
        page.choose("cat", "present")
        page.click("#clear")
        assert page.texts(".offer") == []
    page.open(first)
    assert page.verdicts == {"cat": "absent"}


def test_a_second_tab_loses_no_work_and_stays_on_its_photo(page):
    browser, first = page.browser, page.browser.tab
    page.go_to("pair")
    page.choose("cat", "absent")
    browser.new_tab()
    page.open()
    page.go_to("pair")
    page.wait_for("mark.absent", "cat")
    page.choose("lamp", "absent")
    page.go_to("half")
    page.keys("1c")
    browser.switch_to(first)
    page.wait_for("#progress", "1 of 6")
    assert page.verdicts == {"cat": "absent", "lamp": "absent"}
    page.keys("u")
    assert "Another tab" in page.texts("#message")[0]
    page.choose("dog", "present")
    page.open()
    assert (page.finished, page.verdicts) == (2, {"dog": "present", "cat": "absent", "lamp": "absent"})


def test_a_double_click_in_the_lowest_row_judges_one_object(page):
    page.go_to("long")
    lowest = page.each(".object .absent", IN_VIEW).index(False) - 1
    for times in (2, 1):
        page.choose(MANY[lowest], "absent", times)
    page.choose("dog", "strike", times=2)
    assert page.verdicts == {"dog": "strike", MANY[lowest]: "absent"}
    page.keys("uu")
    assert page.verdicts == {}


def test_keys_change_only_the_object_that_is_selected_and_in_view(page):
    page.go_to("long")
    page.browser.hold("2", repeats=3)
    assert page.verdicts == {"dog": "absent"}
    page.browser.run("document.getElementById('claims').scrollTop = 9999")
    page.keys("3")
    assert page.verdicts == {"dog": "absent"}
    page.keys("1" * (len(MANY) - 1) + "2x")
    assert page.verdicts == dict.fromkeys(MANY, "present") | {"dog": "absent"}
    assert "nothing was changed" in page.texts("#message")[0]
    page.open()
    page.keys("3")
    assert "unsure" not in page.verdicts.values()
    page.keys("↓3")
    assert page.verdicts["dog"] == "unsure"
    page.keys("uu")
    assert page.verdicts["dog"] == "absent"


def test_a_caption_without_suggestions_counts_only_once_it_is_confirmed(page):
    page.go_to("bare")
    page.keys("1")
    page.go_to("half")
    page.keys("2")
    assert (page.finished, page.save()) == (0, {"A truck.": {"truck": "absent"}})
    page.keys("c")
    page.go_to("bare")
    page.click("#nothing", times=2)
    expected = {"A truck.": {"truck": "absent"}, "It is very dark.": {}, "It is very nice.": {}}
    assert (page.finished, page.save()) == (2, expected)
    page.click("#clear")
    page.load("labels.jsonl")
    page.wait_for("#progress", "2 of 6")


def test_opened_labels_are_merged_and_a_loss_is_stated_first(page):
    page.go_to("pair")
    page.choose("cat", "absent")
    page.save("early.jsonl")
    page.click("#clear")
    page.go_to("half")
    page.keys("1c")
    page.go_to("pair")
    page.choose("dog", "present")
    page.choose("lamp", "strike")
    page.load("early.jsonl")
    page.wait_for("#progress", "2 of 6")
    page.go_to("pair")
    assert page.verdicts == {"dog": "present", "cat": "absent", "lamp": "strike"}
    assert len(page.browser.run("window.asked")) == 1  # of Start again

    page.choose("cat", "unsure")
    page.load("early.jsonl")
    page.wait_for("#message", "Added the labels")
    assert "replace 1 of those here, such as cat in photo" in page.browser.run("window.asked")[1]
    page.go_to("pair")
    assert page.verdicts["cat"] == "absent"
    page.keys("u")
    assert page.verdicts["cat"] == "unsure"

    Path("edited.jsonl").write_text(Path("early.jsonl").read_text().replace('"word":"cat"', '"word":"zebra"'))
    page.load("edited.jsonl")
    page.wait_for("#message", 'does not have the word "zebra"')
    assert page.finished == 2


@pytest.mark.parametrize(
    "fault",
    [
        """(() => { for (let size = 2 ** 22; size >= 1; size /= 2) {
            try { for (let at = 0; ; at++) localStorage.setItem(`${size} ${at}`, "x".repeat(size)); } catch {}
        } })()""",
        "void Object.defineProperty(window, 'localStorage', {get() { throw new DOMException('', 'SecurityError'); }})",
    ],
    ids=["full", "blocked"],
)
def test_work_that_the_browser_cannot_store_stays_in_the_page_with_a_warning(page, fault):
    asks_before_leaving = "!window.dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    page.go_to("half")
    page.browser.run(fault)
    page.keys("2c")
    page.go_to("bare")
    assert "cannot keep your work" in page.texts("#message")[0]
    assert page.browser.run(asks_before_leaving)
    assert page.save() == {"A truck.": {"truck": "absent"}, "It is very dark.": {}}
    assert not page.browser.run(asks_before_leaving)


def test_the_work_of_a_moved_folder_is_not_lost(page, tmp_path):
    first = page.folder
    page.go_to("half")
    page.keys("2c")
    page.open(first.rename(tmp_path / "moved"))
    if isinstance(page.browser, Firefox):  # which shows a page nothing that another path has stored
        page.open(page.folder.rename(first))
    else:
        page.wait_for(".offer", "labels for 1 of these photos, from a folder that has moved")
        page.click(".offer button")
        page.open()
    assert (page.finished, page.texts(".offer")) == (1, [])


def test_work_in_a_page_of_version_0_3_survives_the_new_page(page, tmp_path):
    unpack("format2", tmp_path)
    page.open(tmp_path / "audit/sheet")
    page.keys("12x→21")
    page.browser.download(lambda: page.keys("s"), tmp_path / "before.jsonl")
    audit("runs=[plain,tilt]", "out=audit", "cache=cache")
    page.open()
    page.wait_for(".offer", "from an earlier version of this page")
    page.click(".offer button")
    page.save("after.jsonl")
    before, after = (read_records(tmp_path / name) for name in ("before.jsonl", "after.jsonl"))
    assert sum(bool(each["verdict"]) for row in before for each in row["objects"] or ()) == 2
    assert [row["objects"] or [] for row in after] == [row["objects"] or [] for row in before]


def test_the_photo_the_current_claim_and_a_message_are_in_view_together(page):
    assert page.browser.run("[innerWidth, innerHeight]") == list(WINDOW)
    page.go_to("long")
    page.keys("1" * 12 + "azebra\n")
    assert page.each("#photo, .object.current, mark.current, #message", IN_VIEW) == [True] * 5
    height = "(each) => each.getBoundingClientRect().height"
    (whole,) = page.each("#photo", height)
    page.click("#frame")
    assert whole > 500 and page.each("#photo", height) == pytest.approx([2.5 * whole], abs=1)

    page.browser.resize(500 if isinstance(page.browser, Firefox) else 390, 760)  # Firefox has no narrower window
    page.open()
    assert page.browser.run("document.documentElement.scrollWidth <= innerWidth")
    assert page.each("#photo, .object.current, footer", IN_VIEW) == [True] * 3
    assert any(page.each("mark.current", IN_VIEW))


def test_a_person_labels_adds_and_strikes_details(page, written, tmp_path):
    page.open(shutil.copytree(written / "detailed/sheet", tmp_path / "detailed"))
    page.go_to("details")
    assert page.texts(".detail b").count("The bus is red.") == 1
    page.keys("121")  # the bus, the cat and the bench; what is said of the cat then needs no verdict
    assert sorted(page.texts(".moot b")) == ["The cat is black.", "The cat is on a bench."]
    assert page.texts(".current b") == ["The bus is red."]
    page.keys("2x")  # "The scene is red." is a misreading
    assert page.finished == 1
    page.choose("cat", "present")
    assert (page.finished, page.texts(".moot")) == (0, [])
    page.choose("The cat is black", "strike")
    page.choose("The cat is on", "true")

    page.browser.run("""(() => {
        const node = [...document.querySelectorAll(".caption")].map((box) => box.lastChild)
            .find((each) => each.textContent.includes("Red"));
        const start = node.textContent.indexOf("Red");
        getSelection().setBaseAndExtent(node, start, node, start + 3);
    })()""")
    page.keys("d\tco\n3")
    page.keys("dI say\n1u")
    page.keys("udzebra\n")
    assert "No caption of this photo" in page.texts("#message")[0]
    assert page.each("#photo, .detail, form#add, #message", IN_VIEW) == [True] * 8
    assert page.browser.run(
        "document.querySelector('footer').scrollHeight <= document.querySelector('footer').clientHeight"
    )
    assert page.finished == 1
    page.open()
    assert page.finished == 1
    page.save()
    long, short = (
        row for text in CAPTIONS["details"] for row in read_records(Path("labels.jsonl")) if row["caption"] == text
    )
    assert [(each["quote"], each["kind"], each["verdict"]) for each in long["details"] + short["details"]] == [
        ("red", "colour", "false"),
        ("on a bench", "position", "true"),
        ("Red", "colour", "unsure"),
        ("red", "colour", "false"),
    ]
    assert all(long["caption"].startswith(each["quote"], each["start"]) for each in long["details"])
    results = audit(f"out={written}/detailed", "labels=labels.jsonl")
    assert [run["metrics"]["false/rate"]["value"] for run in results.runs.values()] == [20, 50]

    page.click("#clear")
    page.load("labels.jsonl")
    page.wait_for("#progress", "1 of 6")
    page.save("again.jsonl")
    assert Path("again.jsonl").read_bytes() == Path("labels.jsonl").read_bytes()
