# English words whose use a dictionary does not tell. Words are separated by spaces, and _ joins a phrase.
closed:
  DET: >-
    a an the this these those each every another any some several many few multiple various numerous both all either
    other such my your his her its our their whose much more most
  NUM: >-
    one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen
    nineteen twenty thirty forty fifty hundred thousand dozen zero
  PREP: >-
    aboard about above across against along alongside amid amidst among amongst around as at atop behind below beneath
    beside besides between beyond by despite down during except for from in inside into like near next of off on onto
    opposite out outside over past per than through throughout to toward towards under underneath unlike up upon via
    with within thru including featuring
  CONJ: and or &
  LINK: >-
    but while whereas although though because since if whether when where which who whom that what how why so yet then
    until unless after before however
  PRON: >-
    i you he she it we they me him us them there here itself himself herself themselves someone somebody something
    anyone anybody anything everyone everybody everything nobody nothing none others ones etc yes
  AUX: am is are was were be been being has have had having do does did 're 've 'm
  MODAL: can could may might must shall should will would 'll 'd
  NEG: "no not never neither nor without cannot n't"
  ADV: >-
    also very just only even still quite rather too somewhat almost well together away nearby alone apart ahead again
    already always often sometimes perhaps maybe likely now here overall further farther indoors outdoors overhead
    upside forward forwards backward backwards downhill uphill aside nowhere elsewhere instead once less least
singular_determiners: a an one this each every another
plural_determiners: >-
  both couple dozen eight few five four many multiple nine numerous seven several six ten these those three two various
subjects: i you he she we they who which
# Nouns too, but after a noun these are nearly always verbs.
verbs: >-
  act add aim allow appear approach arrive attempt await balance bend bite blend blow break bring browse build carry
  cast catch celebrate chase chat check chew climb come compete complement consist contrast cook create cruise cuddle
  cut dance dangle depart dive dominate draw drift drive eat enjoy face fall feature feed feel fight fill find flank
  float flow fly focus follow gather gaze get give glide glow go grab graze grin grow hang help herd hide highlight hit
  hold hover hug hurry indicate jump keep kick kiss kneel land laugh lay lead lean leap lick lie line listen live look
  loom lounge make march meet mingle move nap need offer open overlook pass pause peek peer perch perform pet pick play
  point pose pour practice prepare present provide pull push put race raise reach read relax remain rise roam run rush
  say see seem serve share shine shoot showcase sit sleep smile sniff soar span speed spread stare stay steer stretch
  stroll suggest surf surround swim take talk taxi tend think throw toss touch travel trot try turn use visit wade wait
  walk wander want wear work write
# After a noun these are as often one as the other, so agreement decides.
verbs_or_nouns: >-
  block brush cover cross curl display drink frame head lift light load mark pack paint park place rest ride roll sail
  set shop show skate ski slide sport stand stop support swing tower wash watch wave
# People, who seldom describe another noun.
people: person man woman boy girl guy lady gentleman batter player child kid
# They take two objects: "feeds the horse carrots".
giving: feed give hand offer serve bring
perception: watch see let help make hear observe
copulas: appear seem look remain become turn paint color colour glow
before_colours: in bright dark deep pale light vivid vibrant burnt warm neon
# Participles that are things.
participle_nouns: >-
  awning bedding building carving ceiling clothing crew crossing dove drawing dressing dwelling fencing filling flooring
  frosting ground housing icing landscaping legging molding moped moulding netting painting piping railing rose saw
  scaffolding seasoning siding stocking stove stuffing topping wiring
# The dictionary lacks these as nouns ...
nouns: remote top pan bar log tin tote desktop flatbed chime scissor lounge handcuff
# ... and has these as nouns, which in captions they hardly are.
adjectives: >-
  abstract accessible active additional adjacent aerial alert alternative automatic beige best black blank blond blonde
  blue brown calm casual central chief circular classic clean clear close closer cold common compact contemporary cozy
  creative crisp current daily damp dark dental diagonal digital dim distant domestic double due elderly electric
  electronic essential extra facial fair fake fancy fast fat favorite final first flat free full fun functional giant
  good gray great green grey high hind horizontal ideal industrial innocent intimate last left level lighter little long
  low lush main maroon mean medical medium mere mid middle mini miniature minimalist moderate modern multicolor native
  natural neutral normal old opposite orderly original oval overcast pale parallel partial particular perfect personal
  pink plush polar positive possible potential pregnant present primary private prominent protective public purple quick
  quiet red regular right round rural rustic safe savory second sheer short simple single slight small smart social
  spare special specific split steady sturdy sweet tender thick third tidy total traditional transparent tropical unmade
  upper upright vertical vintage visible visual warm welcome wet white whole wide worth yellow young
# Things when they stand alone, and otherwise often descriptions: "the cat is male".
adjective_nouns: orange tangerine remote adult male female teen husky feline canine light
colours: >-
  beige black blue bright brown dark gold golden gray green grey maroon navy neon orange pale pink purple red silver tan
  teal turquoise violet white yellow
# Their singular is another word.
plural_only: >-
  binoculars blinds clothes eyeglasses fries glasses goods greens headphones jeans leggings overalls pajamas pants
  pliers pyjamas scissors shorts slacks stairs sunglasses surroundings tights tongs trousers trunks woods
plurals: people cattle sheep police deer fish livestock
# A compound that ends in one of these shows the object that it starts with: "pizza slices", "laptop screen".
implying_heads: >-
  area arrangement back basin body brake breed bunch cabin car chunk collection combination combo controller counter
  couple crust cub cushion deck device dial display door downtown ear edge engine face family figure filling fixture
  flock floret frame front fur group half halfway hand handle handlebar head headboard herd home hood hull item keyboard
  leg lid midair mirror neck nose owner page pair paw peel pie piece pile racer range ride rider roof screen seat
  segment set setup side slice stack stick string surface tail tank tire today top topping tower trick trunk tyre unit
  user wedge wheel window windshield wing wreckage
# Words after a hyphen that take the claim back: "dog-friendly".
unclaiming_suffixes: >-
  colored coloured eye flavored flavoured free friendly inspired less like made patterned proof related shaped size
  sized striped style styled themed
# Words before a noun that give it another sense.
other_senses:
  player: dvd cd mp3 record music media video vcr vhs cassette tape ray audio disc
  pitcher: water glass plastic ceramic metal milk juice beer tea lemonade cream silver porcelain
  batter: cake pancake waffle cookie muffin
  driver: screw
  bed: flower garden river truck pickup sea creek stream lake rail gravel
  ball: cotton rice meat dough disco cheese melon matzo yarn crystal fire
  tie: zip hair cable railroad railway twist
  mitt: oven
  bat: fruit vampire
  boat: gravy sauce
  bowl: super skate
  fork: tuning pitch
  monitor: baby heart hall
  cup: suction world
  dog: corn hot prairie
  bear: gummy teddy
  horse: rocking saw sea
  lion: sea
  pig: guinea
  cream: ice
  trolley: shopping luggage
  car: trolley tram cable rail railway railroad subway freight passenger box tank
  cab: truck
  plane: focal horizontal vertical
  sink: heat
# Nouns that name an amount or a part before "of": "a bed of rice", "the train of her dress".
measures: bed pitcher ball train
# Words that say only whether something is in the picture: "none visible", "not found in this photo".
presence: >-
  appear applicable apparent contain count currently depicted detect detected discernible evidence exist exists find
  found frame identified image include included observed photo photograph picture pictured presence present quantity
  scene see seen show shown shot sight sign signs view visibility visible
# Nouns that leave open what a thing is, so that what it is like is a guess or an example.
categories: >-
  accessory animal appliance clothing creature device equipment figure food fruit furniture gear item object produce
  shape silhouette structure stuff thing utensil vegetable vehicle
# What follows these is only compared with: "in the shape of a dog".
likenesses: >-
  akin_to characteristic_of comparable_to evocative_of form_of reminiscent_of shape_of shapes_of similar_to size_of
  typical_of
# What follows one of these and "for" need not be there: "meant for dogs", "waiting for a bus".
purposes: >-
  appropriate build common convenient design destination enough good great ideal intend location look make mean meant
  opportunity perfect place popular ready reserve room safe search seating space spot suitable suited typical use wait
# As the name of a data set's class, these are often not what a word list takes them for.
ambiguous_classes: >-
  bat batter calf camper chicken container crane driver gondola mitt pickup pitcher ram trolley turkey walker
# Words of the built-in list that are as wide as their class.
whole_classes: >-
  aeroplane aircraft airplane automobile ball bike blowdryer cattle cellphone cellulartelephone computer
  computerkeyboard computermouse doughnut flyingdisc fridge hairdryer hotdog houseplant human hydrant knapsack
  laptopcomputer lorry luggage microwaveoven mobilephone monitor motorbike motorcycle necktie pedestrian people phone
  plane purse racket racquet remotecontrol rucksack ski smartphone sofa stoplight table teddy television televisionset
  tennisracquet trafficsignal tvmonitor washbasin wineglass

# Yes and no in other widely spoken languages.
answers:
  "yes": >-
    true ano có da evet igen ja já kyllä ndiyo oo oui si sì sí sim tak vâng ya ναι да так כן بله نعم ہاں हाँ हां হ্যাঁ ใช่ はい
    对 對 是 是的 有 有的 네 예
  "no": >-
    false hapana hayır hindi không ne nee nei nein nej nem nie non não nu tidak όχι нет ні לא خیر لا نه نہیں नहीं না ไม่
    ไม่ใช่ いいえ 不 不是 否 没有 沒有 아니오 아니요
