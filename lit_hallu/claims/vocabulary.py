"""The words that decide what kind of claim a phrase makes, if any. Verbs are lemmas, and nouns are singular."""

from lit_hallu.objects.english.words import GRAMMAR
from lit_hallu.objects.nouns import KINDS as NOUNS
from lit_hallu.objects.nouns import WORDS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHADES = _words("bright dark darker deep light lighter pale vibrant vivid")
COLOURS = (GRAMMAR["colours"] | NOUNS["colours"] | SHADES) - _words(
    "color colour hue palette scheme tint tone metallic"
)
COLOURS |= _words("blond blonde colored colorful coloured colourful cream multicolored multicoloured")
MATERIALS = NOUNS["materials"] | _words("glass paper straw")
# Adjectives that no picture refutes: mood, praise, emphasis, and remarks on the photograph.
OPINIONS = _words(
    """able actual additional aesthetic architectural artistic basic beautiful blurred blurry central certain charming
    close close-up facial comfortable common cozy delicious designed detailed different distinct distinctive dramatic
    dynamic elegant enjoyable entire essential evident familiar first focal focused following fresh functional general
    good great healthy ideal important indicative interesting inviting key left likely lively lovely main more most
    necessary nice notable noticeable other overall own particular peaceful perfect picturesque pleasant popular
    possible present primary prominent ready regular relaxed right safe same second serene set several significant
    similar simple slight specific standard stunning suitable surrounding tranquil typical unique upper lower useful
    various visible visual whole"""
)
GENERAL = _words("common popular typical")  # what follows is general knowledge: "is a common sight in cities"
GUESSES = _words("likely possibly probably perhaps maybe presumably potentially")
PERSONS = _words("batter catcher goalkeeper individual pitcher umpire")  # beside those of the word list
# Adverbs that are claims of their own: "is standing outdoors".
PLACE_ADVERBS = _words("downhill horizontally indoors nearby outdoors overhead together uphill upright vertically")

# The picture as a subject: "The image shows ...".
PICTURES = _words("image photo photograph picture scene setting shot view focus subject composition")
SCENES = NOUNS["scenes"] - _words("area location place setting space spot")
SCENES |= _words("beach ceremony concert conference game match meeting parade party performance")
SCENE_HEADS = _words("scene setting environment setup")  # they name a kind of scene after a noun: "a street scene"
LAYERS = _words("background foreground")
# Their adjectives describe their owner: "has a red colour".
PROPERTIES = _words(
    """aesthetic appearance color colour design feel finish hue look manner material palette position scheme shade shape
    size style texture tone"""
)
PARTS = NOUNS["parts"] | NOUNS["body"] | _words("background build coat expression pattern seat structure")
# Without their adjectives these say nothing: "is dressed in clothing", "on a surface".
GENERIC = NOUNS["general"] | _words("area clothing material outfit pattern surface")
AMOUNTS = NOUNS["amounts"] | _words("collection combination layer number piece row")
# No picture refutes what is said of these, or that something is in them: "natural elements", "in a stance".
ABSTRACT = _words(
    """action arrangement aspect atmosphere composition condition demeanor element emphasis environment feature
    formation gradient layout mid-action mood motion pose posture presence representation stance state"""
)
# After a preposition these name no place: "in addition", "in a way that".
IDIOMS = _words(
    """activity addition attention case contrast detail fact format general order pace part process purpose speed
    summary term way"""
)
# The dictionary has these as adjectives, but before a noun they are part of its name: "the front row".
NAMING = _words("back dining front game living parking part side top video")

# Prepositions that say where a thing is, without the help of a verb.
PLACES = _words(
    """above against alongside amid among around at atop behind below beneath beside between by close far in inside left
    near next on opposite right outside under underneath within"""
)
DIRECTIONS = _words("across along down from into off onto out over past through to toward towards up")
# Verbs that add nothing to the place or the thing that follows them: "is located on the left", "shows a dog".
EMPTY_VERBS = _words(
    """appear capture characterize characterise comprise consist depict dominate feature find focus highlight include
    involve locate observe place portray position present rest see seem set showcase situate take"""
)
PLACING_VERBS = _words(
    """align arrange attach border center centre cluster connect flank hang line mount orient scatter span spread stack
    surround"""
)
STATE_VERBS = _words("contain cover display fill reflect show")
POSTURES = _words("park seat perch")  # passives that say something without their place: "is parked on a street"
NEEDING_OBJECTS = _words("carry equip face have hold include set surround use wear")
# They take their preposition along: "looking at the camera".
PREPOSITIONAL_VERBS = _words("engage gaze hold look participate point reach smile stare")
# They open a comment, which claims nothing: ", suggesting that it is cold", "is used for racing".
COMMENTING_VERBS = WORDS["inferring"] | _words(
    """add allow associate blur complement consider contrast contribute create design draw enhance ensure give help
    intend know match mean offer provide represent resemble serve"""
)
COMMENTING_ADVERBS = _words("commonly generally often traditionally typically usually")
