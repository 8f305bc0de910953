// A labeller's work on one photo, and its form in a file of labels. Nothing here touches the page.
// Work is {objects, details, confirmed}, without `details` on a sheet of objects alone. Both list claims, and a claim is
// {name, verdict, struck, spans, skipped}. `spans` maps a caption's place to where it makes the claim, and `skipped`
// lists the captions in which the claim does not count. A detail also has a `kind`, and `about`, which maps a caption's
// place to the words of the objects concerned. Its `name` is its statement, or "" if the labeller added it.
// `confirmed` says that the captions in which no object is marked do name none.
const plain = (word) => word.trim().toLowerCase().replace(/\s+/g, " ");
const same = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);

const newClaim = (given) => ({ spans: {}, ...structuredClone(given), verdict: null, struck: false, skipped: [] });
const newWork = (photo) => ({
  objects: photo.objects.map(newClaim),
  details: photo.details?.map(newClaim),
  confirmed: false,
});
const claimsOf = (work) => [...work.objects, ...(work.details ?? [])];
const verdictsFor = (claim) => (claim.kind ? ["true", "false", "unsure"] : ["present", "absent", "unsure"]);
const placesOf = (claim) => Object.keys(claim.spans).map(Number);
const wordOf = (claim, photo, at) => photo.captions[at].text.slice(...claim.spans[at]);
const nameOf = (claim, photo) => claim.name || wordOf(claim, photo, placesOf(claim)[0]);
const counts = (claim, at) => !claim.struck && at in claim.spans && !claim.skipped.includes(at);
const isJudged = (claim) => Boolean(claim.verdict) || claim.struck || claim.skipped.length > 0;
const unmarked = (work, photo) =>
  [...photo.captions.keys()].filter((at) => !work.objects.some((each) => at in each.spans));
const unconfirmed = (work, photo) => (work.confirmed ? [] : unmarked(work, photo));
const isBegun = (work) => Boolean(work) && (work.confirmed || claimsOf(work).some(isJudged));

// Whether the caption at `at` states the detail of an absent object. It then needs no verdict, and is not scored.
function ofAbsentObject(claim, at, work, photo) {
  const about = (claim.about?.[at] ?? []).map(plain);
  return work.objects.some(
    (object) => object.verdict === "absent" && counts(object, at) && about.includes(plain(wordOf(object, photo, at))),
  );
}

const isScored = (claim, at, work, photo) => counts(claim, at) && !ofAbsentObject(claim, at, work, photo);
const isOpen = (claim, work, photo) => !claim.verdict && placesOf(claim).some((at) => isScored(claim, at, work, photo));
const isFinished = (work, photo) =>
  Boolean(work) && !claimsOf(work).some((claim) => isOpen(claim, work, photo)) && !unconfirmed(work, photo).length;

// Every place where the text has the word.
function spansOf(word, text) {
  const pattern = plain(word)
    .replace(/[.*+?^${}()|[\]\\]/g, "\\$&")
    .replaceAll(" ", "\\s+");
  let matches = [...text.matchAll(new RegExp(`(?<![\\p{L}\\p{N}])${pattern}(?![\\p{L}\\p{N}])`, "giu"))];
  // Chinese and Japanese have no spaces between words.
  if (!matches.length && /[\u3040-\u9fff]/.test(word)) matches = [...text.matchAll(new RegExp(pattern, "giu"))];
  return matches.map((match) => [match.index, match.index + match[0].length]);
}

// The object that is written as `word`: in the caption at `place`, or else in any.
function findObject(work, photo, word, place) {
  const writes = (object, at) => at in object.spans && plain(wordOf(object, photo, at)) === plain(word);
  const anywhere = (object) => placesOf(object).some((at) => writes(object, at));
  return work.objects.find((object) => writes(object, place)) ?? work.objects.find(anywhere);
}

// Counts `word` in those of the captions at `places` that have it, and returns its object, if any has.
function include(work, photo, word, places) {
  const object = findObject(work, photo, word, places[0]) ?? newClaim({ name: word.trim() });
  const spans = places
    .map((at) => [at, spansOf(word, photo.captions[at].text)[0] ?? object.spans[at]])
    .filter(([, span]) => span);
  if (!spans.length) return null;
  for (const [at, span] of spans) object.spans[at] ??= span;
  object.skipped = object.skipped.filter((at) => !spans.some(([other]) => other === at));
  object.struck = false;
  if (!work.objects.includes(object)) work.objects.push(object);
  return object;
}

// The detail that the caption at `place` states as `wanted` does.
const findDetail = (work, wanted, place) =>
  work.details.find(
    (each) => each.name === wanted.name && each.kind === wanted.kind && same(each.spans[place], wanted.spans[place]),
  );

// Counts the detail that the caption at `place` states in `span`, and returns it.
function includeDetail(work, { name = "", kind }, place, span) {
  const added = newClaim({ name, kind, spans: { [place]: span } });
  const detail = findDetail(work, added, place) ?? added;
  if (detail === added) work.details.push(added);
  return Object.assign(detail, { struck: false, skipped: detail.skipped.filter((at) => at !== place) });
}

// The first [place, span] at which a caption has the words, and no detail of that kind is counted yet.
function freePlaceFor(work, photo, words, kind) {
  const isTaken = ([at, span]) =>
    work.details.some((each) => each.kind === kind && counts(each, at) && same(each.spans[at], span));
  const places = photo.captions.flatMap(({ text }, at) => spansOf(words, text).map((span) => [at, span]));
  return places.find((each) => !isTaken(each));
}

// A row for each caption. Its `objects` and `details` are null while the labeller has not said what it names.
// A file counts `start` in characters, where JavaScript counts an emoji twice.
const rowsOf = (work, photo, labeller) =>
  photo.captions.map(({ id, text }, at) => {
    const isListed = work && !unconfirmed(work, photo).includes(at);
    const counted = (list, entry) => (isListed ? work[list].filter((each) => counts(each, at)).map(entry) : null);
    const objects = counted("objects", (object) => ({ word: wordOf(object, photo, at), verdict: object.verdict }));
    const details =
      photo.details &&
      counted("details", (detail) => ({
        quote: wordOf(detail, photo, at),
        start: [...text.slice(0, detail.spans[at][0])].length,
        kind: detail.kind,
        claim: detail.name,
        about: detail.about?.[at] ?? [],
        verdict: detail.verdict,
      }));
    return { id, image: photo.image, caption: text, objects, details, labeller };
  });

// The claim that an entry of a row's `objects` or `details` stands for, or else null.
function includeEntry(work, photo, at, list, { word, quote, start, kind, claim }) {
  if (list === "objects") return typeof word === "string" && word.trim() ? include(work, photo, word, [at]) : null;
  const { text } = photo.captions[at];
  const from = [...text].slice(0, start).join("").length;
  const isThere = kind && quote && text.startsWith(quote, from);
  return isThere ? includeDetail(work, { name: claim, kind }, at, [from, from + quote.length]) : null;
}

// The inverse of `rowsOf`. `rows` maps a caption's id to its row. Throws where the page cannot show a label as given.
function workFrom(rows, photo) {
  const work = newWork(photo);
  const labelled = (list) => [...photo.captions.keys()].filter((at) => rows.get(photo.captions[at].id)?.[list]);
  if (!labelled("objects").length) return null;
  for (const list of ["objects", "details"].filter((each) => work[each])) {
    for (const claim of work[list]) claim.skipped = placesOf(claim).filter((at) => labelled(list).includes(at));
    for (const at of labelled(list)) {
      const { id, [list]: entries } = rows.get(photo.captions[at].id);
      for (const entry of entries) {
        const [claim, word] = [includeEntry(work, photo, at, list, entry), entry.word ?? entry.quote];
        const { verdict = null } = entry;
        if (!claim) throw new Error(`the caption ${id} does not have the word "${word}"`);
        if (![...verdictsFor(claim), null].includes(verdict)) throw new Error(`"${verdict}" in ${id} is no verdict`);
        if (verdict && verdict !== (claim.verdict ?? verdict)) throw new Error(`"${word}" in ${id} has two verdicts`);
        claim.verdict ??= verdict;
      }
    }
  }
  for (const claim of claimsOf(work)) {
    if (claim.skipped.length === placesOf(claim).length) Object.assign(claim, { struck: true, skipped: [] });
  }
  const empty = unmarked(work, photo);
  work.confirmed = empty.length > 0 && empty.every((at) => labelled("objects").includes(at));
  return work;
}

// Adds `incoming` to `work`, claim by claim, and returns the names of those whose judgement it changed.
function merge(work, incoming, photo) {
  const judgement = (claim) =>
    claim.struck ? "struck" : [claim.verdict, placesOf(claim).filter((at) => counts(claim, at))];
  const replaced = [];
  for (const claim of structuredClone(claimsOf(incoming))) {
    const [at] = placesOf(claim);
    const own = claim.kind ? findDetail(work, claim, at) : findObject(work, photo, wordOf(claim, photo, at), at);
    if (!own) (claim.kind ? work.details : work.objects).push(claim);
    else if (isJudged(claim)) {
      claim.verdict ??= own.verdict;
      if (isJudged(own) && !same(judgement({ ...own, verdict: own.verdict ?? claim.verdict }), judgement(claim)))
        replaced.push(nameOf(own, photo));
      Object.assign(own, claim, { name: own.name });
    }
  }
  work.confirmed ||= incoming.confirmed;
  return replaced;
}
