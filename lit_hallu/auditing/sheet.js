// The labelling page: what it shows, and what its buttons and keys do. store.js and work.js come before this file.
const sheet = JSON.parse(document.getElementById("sheet").textContent);
const store = new Store(sheet.id);
const PLACES = [...sheet.photos.keys()];
const ZOOMS = [1, 2.5, 6];
const UNSTORED =
  "This browser cannot keep your work, as its storage is full or blocked. Save the labels before you leave the page.";
const byId = (id) => document.getElementById(id);

let place = sheet.photos[store.record.place] ? store.record.place : 0; // of the photo that this tab shows
let current = null; // the index of the claim that the next key judges, if any
let judged = -1; // the index of the claim that was judged last, from which the arrow keys move while none is current
let selected = null; // the [place, span] of the words that were selected in a caption when a detail was begun
let zoom = 0;
let message = "";
let photoFails = false;
let savedAt = null; // the labels as they were last saved to a file
const undoSteps = []; // each has the changed entries of the store, `before` and `after`, and where the labeller was

const choicesFor = (claim) => [...verdictsFor(claim), "strike"];
const photoHere = () => sheet.photos[place];
const workAt = (at) => structuredClone(store.record[at]) ?? newWork(sheet.photos[at]);
const finished = (at) => isFinished(store.record[at], sheet.photos[at]);
const begunIn = (record) => PLACES.filter((at) => isBegun(record[at])).length;
const nextOpen = (after) => {
  const work = workAt(place);
  const index = claimsOf(work).findIndex((claim, at) => at > after && isOpen(claim, work, photoHere()));
  return index < 0 ? null : index;
};

// Drawing

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A click handler that ignores the second half of a double click.
const oneClick = (action) => (event) => event.detail > 1 || action();

// Where claims overlap, as "on a plate" and "plate" do, the words show the current one, or else the shortest.
function drawCaption({ text }, at, work) {
  const marks = claimsOf(work)
    .map((claim, index) => ({ claim, index, span: claim.spans[at] }))
    .filter(({ claim, index }) => (index === current ? counts(claim, at) : isScored(claim, at, work, photoHere())));
  const rank = ({ index, span }) => (index === current ? 0 : span[1] - span[0]);
  marks.sort((one, other) => rank(one) - rank(other));
  const markAt = (position) => marks.find(({ span }) => span[0] <= position && position < span[1]);
  const edges = [...new Set([0, ...marks.flatMap(({ span }) => span)])].sort((one, other) => one - other);
  const starts = edges.filter((edge) => edge === 0 || markAt(edge) !== markAt(edge - 1));
  return starts.map((start, piece) => {
    const [words, { claim, index } = {}] = [text.slice(start, starts[piece + 1]), markAt(start)];
    if (!claim) return words;
    const className = `${claim.kind ? "underlined" : ""} ${claim.verdict ?? ""} ${index === current ? "current" : ""}`;
    // Drawing anew would drop the words that the labeller has just dragged over.
    return element("mark", { className, onclick: oneClick(() => getSelection().isCollapsed && select(index)) }, words);
  });
}

function drawClaim(claim, index, work) {
  const [photo, label] = [photoHere(), nameOf(claim, photoHere())];
  const name = element("span", { className: "name", onclick: () => select(index, false) }, element("b", {}, label));
  if (claim.kind) name.append(element("small", {}, claim.kind));
  for (const at of photo.captions.length > 1 ? placesOf(claim) : []) {
    const box = element("input", { type: "checkbox", checked: counts(claim, at), disabled: claim.struck });
    box.onchange = () => toggleCaption(index, at);
    box.setAttribute("aria-label", `Count ${label} in caption ${at + 1}`);
    const onclick = (event) => event.stopPropagation();
    name.append(element("label", { title: `Counts in caption ${at + 1}`, onclick }, box, String(at + 1)));
  }
  const buttons = choicesFor(claim).map((choice) => {
    const button = element(
      "button",
      { className: choice, onclick: oneClick(() => judgeByClick(index, choice)) },
      choice,
    );
    button.setAttribute("aria-pressed", choice === (claim.struck ? "strike" : claim.verdict));
    return button;
  });
  const row = element("div", { className: `claim ${claim.kind ? "detail" : "object"}`, tabIndex: -1 }, name, ...buttons);
  row.classList.toggle("current", index === current);
  row.classList.toggle("struck", claim.struck);
  if (placesOf(claim).every((at) => ofAbsentObject(claim, at, work, photo))) {
    row.classList.add("moot");
    row.title = "It is about an absent object, so it needs no verdict and is not counted.";
  }
  row.setAttribute("role", "group");
  row.setAttribute("aria-label", label);
  return row;
}

// Replaces what a scrolling box holds, and leaves it where it was scrolled to.
function refill(box, children) {
  const scrolled = box.scrollTop;
  box.replaceChildren(...children);
  box.scrollTop = scrolled;
}

function draw() {
  const [photo, work] = [photoHere(), workAt(place)];
  if (!claimsOf(work)[current]) current = null;
  document
    .querySelectorAll(".caption")
    .forEach((box, at) => refill(box, drawCaption(photo.captions[at], at, work)));
  refill(
    byId("claims"),
    claimsOf(work).map((claim, index) => drawClaim(claim, index, work)),
  );
  const empty = unmarked(work, photo).map((at) => at + 1);
  byId("nothing").hidden = !empty.length;
  byId("nothing").textContent = `Confirm: no object in caption ${empty.join(", ")}`;
  byId("nothing").setAttribute("aria-pressed", work.confirmed);
  byId("place").textContent = `Photo ${place + 1} of ${PLACES.length}${finished(place) ? ", finished" : ""}`;
  byId("previous").disabled = place === 0;
  byId("next").disabled = place === PLACES.length - 1;
  byId("undo").disabled = !undoSteps.length;
  byId("progress").textContent = `${PLACES.filter(finished).length} of ${PLACES.length} photos finished`;
  byId("labeller").value = store.record.labeller ?? "";
  tell(message);
}

// Shows `text` beside the faults that last, which no other message replaces.
function tell(text) {
  message = text;
  const missing = photoFails && "The photo does not load. Keep the folder images beside this page.";
  const whole = [store.failing && UNSTORED, missing, text].filter(Boolean).join(" ");
  if (byId("message").textContent !== whole) byId("message").textContent = whole;
}

function setZoom(step) {
  zoom = step % ZOOMS.length;
  byId("photo").style.transform = `scale(${ZOOMS[zoom]})`;
}

function lookAt(event) {
  const { left, top } = byId("frame").getBoundingClientRect();
  byId("photo").style.transformOrigin = `${event.clientX - left}px ${event.clientY - top}px`;
}

// Moving about

function inView(index) {
  const [row, list] = [byId("claims").children[index], byId("claims")].map((each) => each.getBoundingClientRect());
  return row.top >= list.top - 1 && row.top + Math.min(row.height, list.height) <= list.bottom + 1;
}

// `index` may be null. After a click in the list it must not scroll, or another row would come under the pointer.
function select(index, scrollList = true) {
  current = index === null ? null : Math.max(0, Math.min(index, claimsOf(workAt(place)).length - 1));
  draw();
  const row = byId("claims").children[current ?? judged];
  row?.focus({ preventScroll: true });
  if (scrollList) row?.scrollIntoView({ block: "nearest" });
  for (const mark of [...document.querySelectorAll("mark.current")].reverse())
    mark.scrollIntoView({ block: "nearest" });
}

function go(to) {
  if (!sheet.photos[to]) return;
  [place, judged, selected, message, photoFails] = [to, -1, null, "", false];
  store.update({ place });
  byId("photo").removeAttribute("src"); // or the last photo would stay until this one has loaded
  byId("photo").src = byId("full").href = addressOf(photoHere());
  setZoom(0);
  const sections = photoHere().captions.map(({ text }, at) =>
    element(
      "section",
      {},
      element("h2", {}, `Caption ${at + 1}${text ? "" : " is empty"}`),
      element("p", { className: "caption" }),
    ),
  );
  byId("captions").replaceChildren(...sections);
  byId("claims").scrollTop = byId("captions").scrollTop = 0;
  select(nextOpen(-1));
}

const addressOf = (photo) => photo.image.split("/").map(encodeURIComponent).join("/");

function goToUnfinished() {
  const to = PLACES.map((step) => (place + 1 + step) % PLACES.length).find((at) => !finished(at));
  if (to === undefined) tell("Every photo is finished. Save the labels.");
  else go(to);
}

// Labelling. Every change of labels goes through `commit`, and so can be undone.

function commit(after, index = current) {
  const before = Object.fromEntries(Object.keys(after).map((name) => [name, store.record[name] ?? null]));
  if (!same(before, after)) undoSteps.push({ before, after, place, index });
  message = "";
  store.update(after);
}

function editWork(index, edit) {
  store.refresh();
  const work = workAt(place);
  edit(work, claimsOf(work)[index]);
  commit({ [place]: work }, index);
}

function undo() {
  const step = undoSteps.pop();
  if (!step) return tell("There is nothing to undo.");
  store.refresh();
  const unchanged = PLACES.every((at) => !(at in step.after) || same(store.record[at], step.after[at]));
  if (unchanged) store.update(step.before);
  go(step.place);
  select(step.index);
  tell(
    unchanged ? "The last change is undone." : "Another tab has changed these labels since, so they stay as they are.",
  );
}

// Returns the next claim to judge. It is never one that has a verdict, so a key too many changes nothing.
function judge(index, choice) {
  editWork(index, (_, claim) =>
    Object.assign(claim, choice === "strike" ? { struck: !claim.struck } : { struck: false, verdict: choice }),
  );
  judged = index;
  return nextOpen(index - 1);
}

function judgeByClick(index, choice) {
  const next = judge(index, choice);
  select(next !== null && inView(next) ? next : null, false);
}

// `button` is the place of the choice among the buttons of a row.
function judgeByKey(button) {
  if (current === null) {
    const bare = unconfirmed(workAt(place), photoHere()).length > 0;
    const next = bare
      ? "Press a to add a missed object, or c to confirm that there is none."
      : "Press ↑ or ↓ to select one.";
    tell(`No claim is selected, so nothing was changed. ${finished(place) ? "This photo is finished." : next}`);
  } else select(inView(current) ? judge(current, choicesFor(claimsOf(workAt(place))[current])[button]) : current);
}

function toggleCaption(index, at) {
  editWork(index, (_, claim) => {
    claim.skipped = counts(claim, at) ? [...claim.skipped, at] : claim.skipped.filter((each) => each !== at);
  });
  select(index, false);
}

function confirmNothing() {
  if (!unmarked(workAt(place), photoHere()).length) return;
  editWork(current, (work) => (work.confirmed = !work.confirmed));
  draw();
}

// Puts the words that are selected in a caption into the form, and remembers where they stand.
function takeSelection() {
  const range = getSelection().rangeCount ? getSelection().getRangeAt(0) : null;
  const boxes = [...document.querySelectorAll(".caption")];
  const at = boxes.findIndex((box) => box.contains(range?.startContainer ?? null));
  const words = at < 0 ? "" : range.toString();
  if (!words.trim()) return;
  const before = new Range();
  before.setStart(boxes[at], 0);
  before.setEnd(range.startContainer, range.startOffset);
  const start = before.toString().length + words.search(/\S/);
  selected = [at, [start, start + words.trim().length]];
  byId("word").value = words.trim();
}

function beginAdding(kind) {
  takeSelection();
  byId("kind").value = kind;
  byId("word").focus();
}

function add(event) {
  event.preventDefault();
  const [words, kind, photo] = [byId("word").value.trim(), byId("kind").value, photoHere()];
  if (!words) return;
  store.refresh();
  const work = workAt(place);
  const isSelected = selected && photo.captions[selected[0]].text.slice(...selected[1]) === words;
  const where = kind !== "object" && (isSelected ? selected : freePlaceFor(work, photo, words, kind));
  const claim =
    kind === "object"
      ? include(work, photo, words, [...photo.captions.keys()])
      : where && includeDetail(work, { kind }, ...where);
  if (!claim) {
    const isListed = photo.captions.some(({ text }) => spansOf(words, text).length);
    const unwritten = `No caption of this photo has the words "${words}". Type them as they are written there.`;
    return tell(isListed ? `"${words}" is in the list already.` : unwritten);
  }
  commit({ [place]: work });
  [byId("word").value, selected] = ["", null];
  select(claimsOf(work).indexOf(claim));
}

function startAgain() {
  if (!confirm("Delete the labels that this browser keeps for this sheet? Saved files stay.")) return;
  store.refresh();
  commit({ ...PLACES.map(() => null), labeller: "" });
  go(0);
}

// Files, and work that the browser holds for another folder

function labelsAsText() {
  const labeller = `person: ${store.record.labeller ?? ""}`.trim();
  const rows = sheet.photos.flatMap((photo, at) => rowsOf(store.record[at], photo, labeller));
  return rows.map((row) => `${JSON.stringify(row)}\n`).join("");
}

function save() {
  store.refresh();
  savedAt = labelsAsText();
  const href = URL.createObjectURL(new Blob([savedAt], { type: "application/jsonl" }));
  element("a", { href, download: "labels.jsonl" }).click();
}

// Merges a record like the store's into this sheet's work. It asks first if that would replace or mix anything.
function takeIn(record, source) {
  store.refresh();
  const [own, theirs] = [store.record, record].map((each) => (each.labeller ?? "").trim());
  const changes = { labeller: own || theirs };
  const replaced = [];
  for (const at of PLACES.filter((each) => record[each])) {
    changes[at] = workAt(at);
    replaced.push(...merge(changes[at], record[at], sheet.photos[at]).map((name) => `${name} in photo ${at + 1}`));
  }
  const doubts = [
    own && theirs && own !== theirs && `The labels of ${source} are by ${theirs}, and would be saved as by ${own}.`,
    replaced.length &&
      `The labels of ${source} would replace ${replaced.length} of those here, such as ${replaced.slice(0, 5).join(", ")}.`,
  ].filter(Boolean);
  if (doubts.length && !confirm(`${doubts.join(" ")} Go on?`)) return false;
  commit(changes);
  go(PLACES.find((at) => !finished(at)) ?? place);
  tell(`Added the labels of ${source}, for ${begunIn(record)} of the photos. All other work is kept.`);
  return true;
}

async function load(file) {
  try {
    const rows = (await file.text())
      .split("\n")
      .filter((line) => line.trim())
      .map((line) => JSON.parse(line));
    if (rows.some((row) => row.labeller && !/^person\b/.test(row.labeller))) {
      throw new Error("this page did not save it, and its labels would pass for yours");
    }
    const byCaption = new Map(rows.map((row) => [row.id, row]));
    const works = sheet.photos.map((photo) => workFrom(byCaption, photo));
    if (!works.some(isBegun)) throw new Error("it labels no photo of this sheet");
    if (byCaption.size < rows.length) throw new Error("it has a caption more than once");
    takeIn({ ...works, labeller: (rows[0].labeller ?? "").replace(/^person:?\s*/, "") }, file.name);
  } catch (error) {
    tell(`Cannot open ${file.name}: ${error.message}.`);
  }
}

// Only the labeller can tell whether such work is theirs, so the page asks. A folder whose photos still load is
// another labeller's sheet, and is not mentioned.
function offerEarlierWork({ key, folder, record }) {
  if (!begunIn(record) || store.record[`answered ${key}`]) return;
  const source = folder ? "a folder that has moved" : "an earlier version of this page";
  const answer = (text, settles) => {
    const onclick = oneClick(() => {
      if (!settles()) return;
      store.update({ [`answered ${key}`]: true });
      offer.remove();
    });
    return element("button", { onclick }, text);
  };
  const whose = record.labeller ? `, by ${record.labeller}` : "";
  const offer = element(
    "div",
    { className: "offer" },
    `This browser has labels for ${begunIn(record)} of these photos${whose}, from ${source}.`,
    answer("Continue with them", () => takeIn(record, source)),
    answer("They are not mine", () => true),
  );
  const show = () => byId("offers").append(offer);
  if (folder) element("img", { onerror: show, src: folder + addressOf(sheet.photos[0]) });
  else show();
}

// Events

const KEYS = {
  1: () => judgeByKey(0),
  2: () => judgeByKey(1),
  3: () => judgeByKey(2),
  x: () => judgeByKey(3),
  arrowup: () => select(current === null ? judged : current - 1),
  arrowdown: () => select((current ?? judged) + 1),
  arrowleft: () => go(place - 1),
  arrowright: () => go(place + 1),
  n: goToUnfinished,
  a: () => beginAdding("object"),
  d: () => photoHere().details && beginAdding("attribute"),
  c: confirmNothing,
  z: () => setZoom(zoom + 1),
  u: undo,
  s: save,
};

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase(); // the browser's autofill sends events without a key
  const control = event.ctrlKey || event.metaKey;
  if (byId("guide").open) return;
  if (event.repeat && key === "enter") return event.preventDefault();
  if (event.target.matches?.("[type=text], select")) {
    if (key === "enter" && event.target.id === "kind") add(event);
    if (key === "escape" || (key === "enter" && event.target.id === "labeller")) select(current);
    return;
  }
  const action = event.altKey ? null : control ? !event.shiftKey && { z: undo, s: save }[key] : KEYS[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action();
});

function showOtherTabsWork() {
  const before = store.record;
  store.refresh();
  if (!same(before[place], store.record[place])) current = null;
  if (!same({ ...before, place }, { ...store.record, place })) draw();
}

addEventListener("storage", showOtherTabsWork);
addEventListener("focus", showOtherTabsWork);
addEventListener("beforeunload", (event) => {
  if (store.failing && begunIn(store.record) && savedAt !== labelsAsText()) event.preventDefault();
});
byId("previous").onclick = () => go(place - 1);
byId("next").onclick = () => go(place + 1);
byId("unfinished").onclick = oneClick(goToUnfinished);
byId("nothing").onclick = oneClick(confirmNothing);
byId("add").onsubmit = add;
byId("kind").onpointerdown = takeSelection;
byId("help").onclick = () => byId("guide").showModal();
byId("undo").onclick = undo;
byId("save").onclick = oneClick(save);
byId("open").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => target.files[0] && load(target.files[0]).then(() => (target.value = ""));
byId("clear").onclick = startAgain;
byId("labeller").oninput = (event) => store.update({ labeller: event.target.value });
byId("frame").onpointermove = lookAt;
byId("frame").onclick = (event) => {
  lookAt(event);
  setZoom(zoom + 1);
};
byId("photo").onerror = () => {
  photoFails = true;
  tell(message);
};

go(place);
store.others().forEach(offerEarlierWork);
