"""Denials, word senses, scripts and the names of classes."""

import json

import pytest

from lit_hallu.errors import UserError
from lit_hallu.objects.lexicon import BUILTIN, Lexicon

LEXICON = Lexicon.read(BUILTIN)


def names(text, lexicon=LEXICON):
    return ", ".join(mention.name for mention in lexicon.mentions(text))


DENIALS = {
    "A dog on a lawn. There are no people or cars in the scene.": "dog",
    "No other **people**, parked cars, or red and white buses are near the bench.": "bench",
    "There are no cats, dogs, and birds.": "",
    "Neither a cat nor a dog is on the bed.": "bed",
    "A man without a tie or a backpack holds a cup.": "person, cup",
    "I don't see any dogs, only a cat.": "cat",
    "There does not appear to be a car.": "",
    "It is not a cat but a dog.": "dog",
    "The street is devoid of cars, with no signs of people.": "",
    "There are no vehicles such as cars or trucks.": "",
    "A dog is not visible. Cars and buses are absent. The cat cannot be seen.": "",
    "The driver of the bus is not visible.": "bus",
    "I see a dog and the cat is not visible.": "dog",
    "The man's face is not visible, and the dog is not fully visible.": "person, dog",
    "The dog is not wearing a tie.": "dog",
    "The dog is not on the bench, and is not holding the frisbee.": "dog, bench, frisbee",
    "A dog with no collar on a bench.": "dog, bench",
    "A dog with no collar and a cat.": "dog, cat",
    "Not only a dog but also a cat, and no doubt birds.": "dog, cat, bird",
    "There are no cars and people walk by.": "person",
    "With no people, cars line the street.": "car",
    "No, a dog. No more than two cats.": "dog, cat",
    "People: none. Cars: not visible. Dogs: 2": "dog",
    "A no parking sign and cars.": "car",
}
SENSES = {
    "A teddy-bear, a hot-dog, a cell-phone and a horse-drawn cart.": "teddy bear, hot dog, cell phone, horse",
    "A dog-friendly, car-free, man-made beach.": "",
    "A telephone pole by a bus stop near a ski resort and a bicycle parking area.": "",
    "A bird with an orange beak, an orange and white cat, and a truck that is orange.": "bird, cat, truck",
    "An orange, two oranges and orange slices, but orange juice.": "orange, orange, orange",
    "The motorcycle has a black leather seat.": "motorcycle",
    "The room has a black leather seat.": "chair",
    "A male dog lies on a bicycle's seat, beside a DVD player.": "dog, bicycle",
    "A dog bed, pizza slices and a laptop screen in a remote village.": "bed, pizza, laptop",
    "A bed of rice, a flower bed and a pitcher of water.": "",
    "The sign bears a name. People ski down, and they train to monitor the slope.": "person",
    "A man ties his tie.": "person, tie",
    "The bus stops. A train lines the coast. A cat and a dog rest on it.": "bus, train, cat, dog",
    "A girl feeds the horse carrots next to train.": "person, horse, carrot, train",
    "The elephant sprays water. In the park, the dog barks. A man on a bike pedals.": "elephant, dog, person, bicycle",
    "The sun sinks in a deep orange. The ski poles on the left are red.": "",
    "dog cat bus": "dog, cat, bus",
    "A dog \ud83d": "dog",
}


@pytest.mark.parametrize(("text", "expected"), (DENIALS | SENSES).items(), ids=ascii)
def test_only_claimed_objects_are_mentions(text, expected):
    assert names(text) == expected


def test_every_listed_word_is_a_mention_alone_and_in_plain_sentences():
    for name, words in LEXICON.classes.items():
        for word in (name, *words):
            for frame in (" {}", "There is a {} in the picture.", "The {} is near a wall.", "A small {} sits there."):
                assert names(frame.format(word)) == name, frame.format(word)


def test_scripts_without_spaces_and_comments(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("# animals; pets\ndog, 狗  # not wolf\ncat\uff0c猫, แมว, बिल्ली\nhot dog, 热狗\ncar, 汽车", "utf-8")
    lexicon = Lexicon.read(path)
    assert names("一只猫和2辆汽车。一个热狗。没有狗。animals, wolf", lexicon) == "cat, car, hot dog"
    assert names("มีแมวอยู่ एक बिल्ली है", lexicon) == "cat, cat"


def test_the_published_rule_stays_with_the_published_list(public_data, tmp_path):
    lines = (public_data / "chair/synonyms.txt").read_text().splitlines()
    (tmp_path / "copy.txt").write_text("# CHAIR\r\n" + "\r\n".join(reversed(lines)))
    text = "No cars, an orange beak, a teddy-bear."
    for path in (tmp_path / "copy.txt", public_data / "chair/synonyms_object_halbench.txt"):
        lexicon = Lexicon.read(path)
        for each in (lexicon, lexicon.including(["helmet"]), lexicon.covering(LEXICON.classes)):
            assert names(text, each) == "car, orange"
    assert names(text) == "teddy bear"
    with pytest.raises(UserError, match="rule"):
        Lexicon({"dog": ()}, rule="standard")


def test_our_rule_keeps_the_true_classes_of_real_captions(public_data):
    published = Lexicon(LEXICON.classes, "published")
    rows = json.loads((public_data / "chair/scored_regular.json").read_text())["sentences"]
    ours, theirs = (
        sum(len(lexicon.named([row["caption"]]) & set(row["mscoco_gt_words"])) for row in rows)
        for lexicon in (LEXICON, published)
    )
    assert ours >= 0.98 * theirs


@pytest.mark.parametrize(
    ("category", "text"),
    [
        ("aeroplane", "a jet"),
        ("tvmonitor", "a television"),
        ("diningtable", "a desk"),
        ("pottedplant", "potted plants"),
        ("motorbike", "a motorcycle"),
        ("car_(automobile)", "a taxi"),
        ("Dogs", "a puppy"),
        ("people", "a woman"),
        ("helmets", "a helmet"),
        ("goggles", "a goggle"),
        ("TrafficCone", "traffic-cones"),
        ("hardhat", "a hard hat"),
        ("spare_tyre", "spare tires"),
        ("t-shirt", "a T shirt"),
        ("bow_(weapon)", "two bows"),
    ],
)
def test_a_category_matches_its_words_however_it_is_written(category, text):
    for lexicon in (LEXICON.covering([category, "plate"]), LEXICON.including([category])):
        assert lexicon.named([text]) == {lexicon.name_of(category)}


def test_a_category_takes_no_words_of_a_wider_or_another_class():
    lexicon = LEXICON.covering(["pitcher", "van", "bat_(animal)", "glasses", "dogs", "dog", "people", "person"])
    assert list(lexicon.classes) == ["pitcher", "van", "bat", "glasses", "dog", "person"]
    assert lexicon.without_words == ["pitcher", "van", "bat", "glasses"]
    assert [lexicon.name_of(name) for name in ("dogs", "people", "bat_(animal)")] == ["dog", "person", "bat"]
    assert names("A woman, a car, a glass and a pitcher.", lexicon) == "person, pitcher"
    assert [LEXICON.name_of(name) for name in ("pitcher", "Woman")] == ["pitcher", "person"]


def test_a_data_set_brings_its_own_synonyms():
    synonyms = {"car_(automobile)": ["machine_(automobile)", "motorcar"], "television_set": ["tv"], "monitor": []}
    lexicon = LEXICON.covering(synonyms, synonyms)
    assert names("A motorcar, a taxi, a machine, a TV.", lexicon) == "car, car, television set"


def test_the_key_by_which_stored_runs_are_paired_stays():
    assert LEXICON.covering(LEXICON.classes).key == "2c7e4c15ed5f3f969798243bbb8a92be9a1535208ca435f54c49178dc07c95a5"


STRUCTURES = {
    "Is there a dog? No. Is there a cat? Yes.": "cat",
    "Q: Are there any cars?\nA: There are none.\nQ: Is the dog asleep?\nA: No": "dog",
    "A bench. Would you like a story about a dog?": "bench",
    "- **Dog:** No\n- **Cat:** Yes\n- **Bus**: not visible\n- Horse - none\n- Cow: N/A\n- Bird: \u274c": "cat",
    "* **People:** None visible\n* **Cake:** Chocolate\n* **Dog:** No collar\n* **Cat:** Not asleep": "cake, dog, cat",
    "**People:** No humans are in view.\n**Cars:** Two, at the door": "car",
    "### Objects\nA clock.\n\n### People\nNone.\n\n### Dogs\nTwo.": "clock, dog",
    "**People**\n\nThere are none in this image.\n\n**Cars:**\n- None\n\n**Dogs:**\n- Two": "dog",
    "Present:\n- dog\nNot present:\n- cat\n- a red bus\n\nA bench stands there.": "dog, bench",
    "## Absent objects\r\n1. Cat\r\n2. **Bus:** expected here\r\n\r\nA dog sleeps.": "dog",
    "Not visible: cats, dogs. Visible: a bus.": "bus",
    "The image does not contain the following:\n\n* cars\n* people": "",
    "There are no people, but I can see:\n- a dog": "dog",
    "Not fully visible: a dog. The driver is not visible: the bus is dark.": "dog, bus",
    "A dog with a ball \u2014 nothing else. A cat sits there: no. Bus: 0.93": "dog, sports ball, cat, bus",
    "Dogs: 2, cats: 0, cars: 10": "dog, car",
    "- Dog\n  - Present: no\n- Cat\n  - Asleep: no": "cat",
    "- [x] dog\n- [ ] cat": "dog",
    "| Object | Present |\n|---|---|\n| Dog | Yes |\n| Cat | No |": "dog",
    "| Object | Moving | Count |\n|---|---|---|\n| Dog | No | 1 |\n| Cat | No | 0 |": "dog",
    '{"has_cat": false, "has_dog": true, "people": [], "cars": 0, "bus": null, "birds": 2}': "dog, bird",
    '```json\n{"objects": ["dog"], "not_present": ["cat", "bus"], "text": "A\\nbench"}\n```': "dog, bench",
    '[{"name": "cat", "present": false}, {"name": "dog", "present": true, "asleep": false}]': "dog",
    'Here: {"cat": {"visible": false}, "caption": "A dog.", "car": false, "more": "cut o': "dog",
    "{'cat': False, 'dog': True}": "dog",
    '<point x="4" alt="A cat">A cat</point> by <|ref|>a dog<|/ref|>. ![A bus](photos/horse.jpg)': "cat, dog, bus",
}
FIGURES = {
    "A kite soars through the sky like a bird, under a cloud shaped like a sheep.": "kite",
    "A rope, thick as a train, and a dog as big as a horse.": "dog",
    "The cloud looks like a dog. A rock resembling a bear is larger than a car.": "",
    "A cake in the shape of a train.": "cake",
    "What looks like a cat. It looks like a dog. An animal that resembles a bear.": "cat, dog, bear",
    "Fruits like apples, and furniture like a couch, as well as a bed.": "apple, couch, bed",
    "The street is quiet as a bus passes. The dog is larger than the cat.": "bus, dog, cat",
    "A bowl meant for dogs, a good place for people to rest, and a man waiting for a bus.": "bowl, person",
    "Empty except for a bench. She reaches for a frisbee.": "bench, frisbee",
    "A horse in a remote area. A remote lies there.": "horse, remote",
    "The long train of her dress. A bird's-eye view. A bird's eye is red.": "bird",
    "A cat with patches of orange, dressed in orange. A slice of orange.": "cat, orange",
}


@pytest.mark.parametrize(("text", "expected"), (STRUCTURES | FIGURES).items(), ids=ascii)
def test_structure_and_figures_of_speech_claim_only_what_they_say(text, expected):
    assert names(text) == expected
    assert all(LEXICON.named([text[each.start : each.end]]) == {each.name} for each in LEXICON.mentions(text))


def test_a_class_with_several_names_answers_to_each():
    categories = ["Monitor/TV", "Handbag/Satchel", "Cabinet/shelf", "tree-merged", "sky-other-merged", "wall-brick"]
    texts = ["a television", "a satchel", "two shelves", "trees", "the sky", "a brick wall"]
    lexicon = LEXICON.covering(categories)
    assert [lexicon.named([text]) for text in texts] == [{lexicon.name_of(each)} for each in categories]
    lexicon = LEXICON.including(categories)
    assert [lexicon.named([text]) for text in texts] == [{lexicon.name_of(each)} for each in categories]


def test_a_kind_implies_its_wider_class_and_not_the_reverse():
    lexicon = LEXICON.covering(["Person", "Man", "Woman", "Helmet", "Bicycle helmet", "Bicycle", "Dog", "Hot dog"])
    assert lexicon.with_wider(["man", "bicycle helmet", "hot dog"]) - {"man", "bicycle helmet", "hot dog"} == {
        "person",
        "helmet",
    }
    assert lexicon.undecided_kinds({"person", "dog"}) == {"man", "woman"}
    assert lexicon.undecided_kinds({"person", "man"}) == set()
    assert all(LEXICON.with_wider([name]) == {name} for name in LEXICON.classes)
