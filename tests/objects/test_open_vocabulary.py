import json
import re

import pytest

from lit_hallu.objects.open_vocabulary import find_objects


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A rusty theodolite and two wooden Marimbas stand by a samovar.", ["theodolite", "marimbas", "samovar"]),
        ("A hot dog on a dining table, near a metal fire hydrant", ["hot dog", "dining table", "fire hydrant"]),
        ("The dog's coat and paws add a sense of warmth to the kitchen scene.", ["dog"]),
        ("A bus made of steel waits at a bus stop. Its wheels are black.", ["bus", "bus stop"]),
        ("Pizza slices lie in a trash can, with no forks or napkins.", ["pizza", "trash can"]),
        ('A man looks at the camera under a sign that reads "fresh fish".', ["man", "sign"]),
        ("A snow-covered hill. A dog holds a yellow fris", ["hill", "dog"]),
        ("A rope, thick as a fire hose.\n\n**Upshot:** A calm day.", ["rope"]),
        ("- **Lamp:** A tall one\n- **Rug:** A Persian design\n- **Vase:** None", ["lamp", "rug"]),
        ("- **Mood:** Calm\n- **Lamp:** Tall and lit", ["lamp"]),
        ('{"objects": ["lamp", "rug"], "has_cat": false, "text": "A man waves."}', ["lamp", "rug", "man"]),
        ("A tent, suggesting a visit by campers. A tent, suggesting there is a dog.", ["tent", "tent", "dog"]),
        ("A cone, commonly used by workers, is by a girl, offering a carrot.", ["cone", "girl", "carrot"]),
        ("A shirt with a graphic of a truck. A log serves as a bench.", ["shirt", "log"]),
        ("A bus with large windows. The tires are black. A house has a door.", ["bus", "house", "door"]),
        (
            "A laptop and keys. A dog has a short coat, and a man has a long coat.",
            ["laptop", "keys", "dog", "man", "coat"],
        ),
        ("Sunlight streams over a trash can and a girl wearing a pink top.", ["trash can", "girl", "top"]),
        ("A skier in a helmet checks her equipment. The statue is metallic.", ["skier", "helmet", "statue"]),
        ("A tiled floor with square tiles, and a fridge with a door and an ice dispenser.", ["floor", "fridge"]),
        ("A church has a tall spire. Trees shed their leaves on a bar.", ["church", "trees", "bar"]),
        ("A statue of a lion. An owl sits by it.", ["statue", "owl"]),
        ("An illustration of a cat on a sofa.", ["cat", "sofa"]),
        ("A sofa and a desk. The furniture is old, and so is the vehicle.", ["sofa", "desk", "vehicle"]),
        ("The mast is tall and stands by a shed, drawing attention.", ["mast", "shed"]),
        ("Cups and drinks on a tray by a lime green wall.", ["cups", "drinks", "tray", "wall"]),
        ("A jet from Delta Airlines, a common sight for pilots, shows signs of age.", ["jet"]),
        ("A man crouches, suggesting that the ball is near a goalkeeper.", ["man", "ball"]),
        ("A dog sniffs her stuffed animal.", ["dog", "stuffed animal"]),
        ("", []),
    ],
)
def test_objects_are_found_whole_and_nothing_else(text, expected):
    mentions = find_objects(text)
    assert [each.word for each in mentions] == [text[each.start : each.end].lower() for each in mentions] == expected


def test_mentions_of_one_object_share_a_name():
    mentions = find_objects("Knives lie on a coffee table. The table holds one knife, and a table stands behind.")
    assert [each.name for each in mentions] == ["knife", "coffee table", "coffee table", "knife", "table"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A person skis. The skier smiles. The individual waves.", ["person"] * 3),
        ("A person bats. The catcher waits, and the umpire watches.", ["person", "person", "umpire"]),
        ("A man sits. The woman smiles.", ["man", "woman"]),
        ("The car is a classic sedan. The animal is a dog.", ["car", "car", "dog", "dog"]),
        ("On the table is a cup.", ["table", "cup"]),
        ("A sofa is by the stairs. The couch faces the staircase.", ["sofa", "stairs"] * 2),
        ("A shed or a barn is by a pond, possibly a lake.", ["shed", "shed", "pond", "pond"]),
        ("A cat or a dog is by a bag, possibly a tourist.", ["cat", "dog", "bag", "tourist"]),
        ("An animal, possibly a fox, is on a stand. The music stand is black.", ["fox"] * 2 + ["music stand"] * 2),
        ("A surfboard lies by a lake. The board is in the water.", ["surfboard", "lake"] * 2),
        ("A glass of water is by the sea.", ["glass", "water", "sea"]),
        ("A dog eats the hot dog.", ["dog", "hot dog"]),
    ],
)
def test_another_word_for_an_object_shares_its_name(text, expected):
    assert [each.name for each in find_objects(text)] == expected


def test_nearly_all_labelled_objects_are_found_and_little_else(public_data):
    labelled = hits = names = 0
    for row in map(json.loads, (public_data / "claims/train.jsonl").read_text().splitlines()):
        mentions = find_objects(row["caption"])
        names += len({each.name for each in mentions})
        for label in row["objects"]:
            labelled += 1
            hits += any(re.search(rf"\b{re.escape(label['word'].lower())}$", each.word) for each in mentions)
    assert hits >= 0.96 * labelled
    assert names <= 1.08 * labelled
