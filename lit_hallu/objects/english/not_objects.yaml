# Nouns that name no physical object, in the singular. Any other noun is taken for one.
abstract_endings: >-
  ance ancy cracy ence ency graphy hood ism ity ment ness ogy ship sion sis tion tude
# Things in spite of their endings.
things: >-
  advertisement airship ambulance apartment appliance audience battleship carnation cement chassis compartment condiment
  confection cushion decoration embankment equipment fence garment harness hood instrument lotion mansion monument
  ointment ornament parchment partition pavement pavilion potion refreshment residence ship spaceship station steamship
  television vegetation warship witness workstation
kinds:
  depiction: >-
    alphabet analysis angle answer aperture artist avatar backdrop background blur bokeh brand branding breakdown
    caption chapter character closeup collage content contrast copyright crop cursor data daylight depth detail digit
    emblem english filter focus font footage forefront foreground foreshortening frame glare glint gloss glow graphic
    halo handwriting hashtag heading headline highlight icon illustrator image imprint information initial insignia
    label language lens letter lettering lighting logo meme message middleground midground monogram moonlight name note
    number numeral observer overlay overview paragraph perspective photo photograph photographer phrase picture pixel
    portrait portrayal print punchline question quote ray reflection scene screenshot script sentence serif shade shadow
    shimmer shot signature silhouette skyward slogan snapshot sparkle standpoint still subheading subject subtitle
    summary sunbeam sunlight sunshine symbol tagline text thumbnail timestamp title trademark typeface typography view
    viewer viewpoint vignette watermark webpage word wording writing
  scenes: >-
    abbey academy air airport aisle alcove amphitheater aquarium area arena attic auditorium avenue backyard bakery
    ballpark ballroom barnyard basement bathroom bazaar bedroom bistro bookstore boutique cafe cafeteria café campground
    campsite campus casino cemetery center centre cinema circus city cityscape classroom clinic college colony continent
    corridor country countryside courtroom courtyard deli depot desert destination diner district dorm downtown earth
    eatery ecosystem enclosure estate exhibit exterior facility factory farm farmland farmyard foyer frontier gallery
    garage garden grassland grocery gym gymnasium habitat hall hallway harbor harbour haven headquarters heaven home
    homeland homestead hometown horizon hospital hotel household hub indoor inn interior intersection jungle kingdom
    kitchen kitchenette lab laboratory land landscape library lobby locale location lounge mainland mall marina market
    marketplace metropolis museum nature nook nursery oasis office orchard outback outdoor outdoors outskirts pantry
    paradise park parkland pizzeria place playground plaza port prairie premise preserve property province pub racetrack
    ranch refuge region reserve resort restaurant restroom roadside room safari salon sanctuary savanna savannah scenery
    school schoolyard seascape seaside setting shop showroom site skatepark skyline spa space spot square stadium store
    streetscape studio suburb suite supermarket surrounding surroundings tavern terminal terrain territory theater
    theatre town traffic tropics tundra underwater universe university venue village vineyard warehouse washroom
    waterfront wetland wild wilderness wonderland woodland workplace workshop workspace world yard zone zoo
  body: >-
    abdomen ankle antler arm back bang bangs beak beard belly bicep blaze body bone braid brow cheek chest chin claw
    complexion curl dimple dreadlock ear elbow eye eyebrow eyelash eyelid face fang feather feet fin finger fingernail
    fingertip fist flank fleece flesh flipper foot forearm forehead forelock freckle frown fur gill goatee grin hair
    hairline hand haunch head heel hide hindquarter hip hoof hooves horn hump jaw jawline jowl knee knuckle lap leg limb
    lip mane midriff midsection moustache mouth muscle mustache muzzle nape neck nipple nose nostril palm paw pelt
    physique pigtail plumage ponytail pupil quill rump scalp shin shoulder sideburn silhouette skin snout spine stomach
    strand stubble tail talon teeth thigh throat thumb toe tongue tooth torso trunk tuft tummy tusk udder underbelly
    underside updo visage waist whisker wing wingspan wingtip wrinkle wrist
  parts: >-
    accent apex armrest axle backrest backside bark base beam bezel bit blade bodice border bottom brake brim bristle
    buckle bumper button casing chassis chunk clasp cockpit column component contour core corner cover crack crease
    crest crevice crumb crust cuff dashboard dial dot drawstring droplet edge end exhaust facade faceguard façade fender
    filling flap floret fold footboard footrest frill fringe front fuselage gap glaze grille groove half handle
    handlebar headboard headlight hem hinge hole hull indent inlay keypad knob lapel layer level lid line lining loop
    mark marking middle neckline nook notch nozzle opening outer outline page pane panel part patch peak pedal perimeter
    petal piece pith pleat pocket portion prong rear rim rind ripple roof row rudder ruffle rung scratch scuff seam
    section segment side slat sleeve slice slit slot smudge sole speck speckle spoke spout stabilizer stain stalk stem
    stitch strap streak stripe support surface swirl swoosh tailgate taillight tassel tier tine tip top touchpad
    trackpad tread trim valve verge waistband wedge windshield wingtip zigzag zipper
  materials: >-
    acrylic alloy aluminium aluminum asphalt brass brick brindle bronze burlap cardboard cashmere cement ceramic chiffon
    chrome clay concrete copper corduroy cotton denim enamel fabric felt fiberglass flannel foam gingham granite
    hardwood ink iron ivory khaki lace laminate latex leather limestone linen liquid mahogany marble masonry material
    mesh metal nylon paint plaid plaster plastic plywood polyester porcelain rubber rust sandstone satin silk slate
    stainless steel stone stucco substance suede terracotta textile timber titanium tulle tweed upholstery velvet vinyl
    wax wicker wood wool
  colours: >-
    amber aqua auburn azure beige black blue brown burgundy camouflage charcoal color colour crimson cyan emerald
    fuchsia gold gray grayscale green grey greyscale hue indigo lilac magenta maroon mauve metallic monochrome navy neon
    ochre palette pastel pink purple red scarlet scheme sepia silver tan teal tinge tint tone turquoise violet white
    yellow
  amounts: >-
    abundance acre amount array assortment batch blend bounty bowlful bulk bunch bundle centimeter chunk clump cluster count
    couple dab dash degree dollop dozen drizzle drop duo dusting fleet flock form fraction gallon gram group handful
    heap helping herd hundred inch kilometer kind load lot majority mass medley meter metre mile million mix mixture
    multitude myriad ounce pack pair percentage pile pinch plenty plethora pound quarter quartet range remainder rest
    scoop sequence series serving set slab smattering smear sort sprig sprinkle sprinkling stack surplus swarm swath tad
    thousand ton total trio type variety wealth wisp
  general: >-
    accessory amenity apparatus apparel architecture attire belonging belongings clutter companion counterpart decor device décor
    element enthusiast entity essential essentials feature fixture friend furnishing garb gear getup goer good goods
    hardware infrastructure ingredient item landscaping layout life listener lover matter member mess necessity object
    one participant partner presence product protagonist relative setup sibling source stranger stuff subject supply
    system thing unit wardrobe ware wildlife
  time: >-
    afternoon age anniversary autumn bedtime birthday breeze century christmas climate cold date dawn day daybreak
    daytime deadline decade downtime dusk east epoch era evening fall fog forecast future halloween haze heat holiday
    hour left lifespan lifetime lunchtime mealtime meantime midday midnight minute mist month morning night nightfall
    nighttime noon north northeast northwest past period rain rainfall right season second semester snowfall south
    southeast southwest spring springtime storm summer summertime sundown sunrise sunset temperature thunder
    thunderstorm tide time today tomorrow tonight twilight warmth weather week weekend west wind winter wintertime year
    yesterday
  events: >-
    accident act adventure arrival ascent attack attempt backhand backswing ballet baseball battle bend bite blow bounce
    break breakfast breath brunch bump business call care career carve catch celebration ceremony change chase chat
    cheer chew childhood chore class climb collapse combat commute concert conduct contact contest cooking crash crawl
    cricket crouch cruise cuddle damage dance departure dining dinner display dive dribble drift drive duel dunk duty
    effort embrace emergency endeavor episode errand event exam excursion exercise feast festival fetch fight finish
    flight flip forehand frolic fun funeral game gathering gaze gesture getaway glance glide golf grab graze grind grip
    grooming growth gust gymnastics halt haul hike hit hobby hockey homework hop hug hunt hurry inning interplay
    interview job journey jump kick kickflip kiss landing laugh launch layover lean lecture leisure lesson lifestyle
    living look lunch lunge maneuver marathon march massage match meal meeting motion move nap ollie outing pant parade
    parking party pastime patrol pause peek picnic pilgrimage pitch play plunge pose posture practice prank prayer
    process protest pull push race raid rally reach reading recess rehearsal release repair rescue research ride rodeo
    role routine rugby run sale scramble search seating serve service shake shopping shout show showcase sip
    skateboarding skid skiing slam sleep smile sniff snooze snowboarding soak soccer speech spin sport sprint squat
    squeeze stare start stay stop storage stride strike stroke stroll study stunt supper surfing sweep swim swing tackle
    takeoff talk task tennis throw tilt toss touch tour tournament trade training transit transport travel trek trick
    trip trot tug tumble turn tussle use vacation viewing volley voyage walk wash wear wedding windup work workout
    wrestling yawn yoga
  ideas: >-
    abandon absolute abuse access accord account accuracy addition adrenaline advantage advice aesthetic aesthetics
    affair affect aftermath agenda agriculture aid aim alert allegory allure alternative ambiance anatomy anger anomaly
    anxiety apology app appeal appetite approach approval arc arch army aroma art article artistry aspect asset
    assistant asymmetry athletics atmosphere attitude attraction attribute aura author autonomy average awareness awe
    axis backbone balance baseline basics basis beat beauty behalf behavior behaviour belief benefit bias birth blame
    bliss bond bonus boost boredom boundary bravery breadth breed brink broadcast budget build buildup burden burst
    bustle buzz calm calorie camaraderie campaign capital capture carry case catalyst category cause caution caveat
    centerpiece certainty challenge chance channel chaos characteristic charge charm cheer chemistry childcare chill
    choice circle claim clash climax closure clue code collage comedy comfort command commentary commerce community
    commute company compound compromise concept concern conflict consensus consent constraint context contour contrary
    control controversy cornerstone cost counterpoint courage course courtesy coverage craft craftsmanship credit crime
    crisis criterion critique cross cube cue cuisine culture curiosity curve custom cut cycle cylinder danger deal death
    debate debt decay decline decrease default defeat defect defense delay delicacy delight delivery demand demeanor
    demise dent descent design desire despair diagonal dialogue diameter diet difficulty dig dilemma disadvantage
    disarray disaster discipline disclaimer discomfort discord discount discourse discovery disease disorder disposal
    dispute disrepair distress domain dose doubt drama drawback dread dream dynamic dynamics ease echo economy effect
    ego elegance elevation empathy emphasis empire encounter energy ensemble enterprise enthusiasm entirety equilibrium
    equivalent error escape estimate ethic ethos etiquette evidence example excess exchange excuse expanse expense
    expert expertise exposure extent extreme facet fact factor failure faith fame fantasy fare fashion fate fatigue
    fault favor favorite fear feat fee feedback feel feeling fiber film finding finesse flair flavor flavour flaw
    flourish flow fold folklore footing force format formula fortune foundation framework freedom friendship fury gain
    gameplay gender genre geometry gist glamour glimpse glory goal grace grade gradient grandeur grasp grid grief grit
    guarantee guess guidance guilt habit haircut hairstyle hallmark harm harmony harvest hassle hatred havoc hazard
    headline health heft height help heritage hierarchy hint history homage honesty honor honour hope horror humankind
    humor humour hunger hurt hustle hygiene idea illusion imagery impact impulse incentive incident income increase
    indicator industry initiative injury input inquiry insight instant instinct intellect intent interest interface
    internet interval intimacy intrigue inventory irony issue jealousy joke joy justice knack knowledge labor lack
    landmark latter laughter law leap leave legacy legend length leverage liberty likelihood limit lineage lineup link
    list literature logic logistics lore loss love loyalty luck luster lustre luxury magic majesty make makeup mankind
    manner margin marriage marvel masterpiece mastery maximum meaning means measure media medium melancholy melody
    memory merit metaphor method midair midst military mind mineral minimum miracle mischief misery mismatch miss
    mistake mode model moisture momentum monotony mood morale motif motive movie murder music must mystery myth
    narrative need neglect network news niche nod noise norm nostalgia notice novelty nuance nuisance nurture nutrient
    objective odds odor offer onset opinion optimum option order origin outcome outlook output oval overlap oversight
    pace pageantry pain panic panorama paradox parody pass passage patience pattern peace percent peril periphery phase
    phenomenon philosophy physics pick plan playtime pleasure poetry point poise policy politics pollution pomp pop
    potential poverty power praise precursor prejudice premium pressure prestige price pride principle privacy privilege
    problem procedure profile profit program progress project promise prompt proof proposal prospect protection protein
    protocol prowess public purchase purpose pursuit quest radius rank rapport rate ratio read realm reason rebellion
    recall recipe record recovery rectangle regard regret relief religion remark remedy reminder renewal rental reply
    report repose request resolve resource respect respite response result retreat return revenue reverie review revival
    reward rhyme rhythm riddle rigor rise risk ritual rivalry route rule rundown rush sacrifice safety sake sample
    satire scale scenario scent schedule science scope score scrutiny seclusion secrecy secret sector security see self
    selfie sense shape share sheen shelter shift shine shock shortage shortcut sight similarity size skill smell society
    software solace solitude song sorrow soul sound span spark specialty species spectacle spectrum speed sphere spirit
    spite splash splendor splendour spread stamina standard standout staple state stature status stereotype stimulus
    story strain strategy strength stress stretch struggle style subtlety success suggestion sum surge surprise survival
    suspense symmetry sympathy symphony sync synopsis tactic takeaway tale talent tangent tangle taste team teamwork
    technique temper tempo term test testament texture theme theory therapy thirst thought threat threshold thrill
    thrust timing topic topography trace tragedy trait trajectory transfer trauma trend triangle tribute triumph trouble
    trust truth turmoil twist uncertainty undertone unease unison update upgrade upkeep urge usage usefulness user
    vacancy valor value vantage variant venture verdict version vibe vicinity victory video vigor virtue visit vista
    vitamin voice void volume wait war way wealth website weight welcome welfare whim whimsy width win wisdom wish wit
    wonder workflow workload worry youth zeal zest
# Parts when something owns them: "its wheels", "the seat of the bicycle".
owned_parts: >-
  bed bowl branch coat collar cushion deck door drawer engine floor foliage hood key keyboard leaf light mirror
  propeller sail screen seat shelf string tank tire topping wall wheel window
# After "the" or "her", these point back to things that the text has named.
summing_up: clothing equipment figure structure
# Adjectives that follow their noun: "an orange visible on the left".
after_nouns: adjacent close present visible
# A word after one of these is its verb: "sunlight streams in".
illumination: daylight lamplight lighting moonlight sunlight sunshine
# Phrases in which the noun names no thing.
idioms: mid_ground of_field off_camera on_board on_camera in_line by_hand
# Parts (see related_nouns.yaml) that are as often things of their own, and so parts only after "has" or "with".
also_alone: bar bill coat collar door drawer key keyboard leaf light mirror plate rail seat shelf window
# After a comma or "which", these open an inference from the picture: ", suggesting a visit by friends".
inferring: convey emphasise emphasize evoke hint imply indicate signify suggest symbolise symbolize
# These open a remark on such things in general, or on their use: "commonly used by surfers".
generalising: >-
  common_feature common_sight commonly generally indicative_of often suggestive_of
  traditionally typically used_for usually
# What follows these is only drawn on a thing, or is its role or its material.
depicting: >-
  act_as depiction_of design_of drawing_of emblem_featuring emblem_of function_as graphic_of icon_of illustration_of
  figurine_of logo_featuring logo_of make_of motif_of mural_of outline_of painting_of pattern_of poster_of print_of
  replica_of representation_of sculpture_of serve_as sketch_of statue_of use_as
# Before any thing is named, these are the picture itself.
pictures: depiction drawing illustration painting representation sketch
# No things before "of": "signs of wear".
abstract_before_of: sea sign stage tapestry
# Before "light", these make it illumination and no lamp.
glows: ambient bright diffused dim gentle golden harsh natural soft warm
# Things only at the end of a compound: "guitar case".
compound_heads: case frame cover panel stop
# Things only in the plural.
counted: brick cafe canvas picture restaurant shop stone swing
# Things after "a", unless something has them: "wears a pink top".
counted_once: baseball beam frame throw top
# Compounds that start with something other than a noun, or are things though their last word alone is not.
compounds: >-
  air_conditioner air_conditioning_unit back_pack baking_sheet baking_tray bathing_suit brick_wall bus_stop chess_set
  chopping_board clock_tower control_panel counter_top crop_top cutting_board dining_table fire_truck fishing_rod
  folding_chair french_fries french_fry front_door frying_pan game_controller garbage_can green_bean high_chair
  home_plate hot_dog ice_cream ironing_board license_plate life_jacket life_vest light_fixture measuring_cup mixing_bowl
  mobile_phone mouse_pad name_tag paper_towel parking_lot parking_meter parking_space photo_frame picture_frame
  polar_bear potted_plant power_line price_tag race_bib recycling_can remote_control rocking_chair rolling_pin
  sewing_machine shelving_unit shopping_bag shopping_cart shower_head side_dish side_table ski_lift ski_slope
  sleeping_bag soda_can solar_panel steering_wheel stone_wall storage_unit stove_top street_light stuffed_animal
  stuffed_toy swimming_pool swing_set t_shirt table_top tank_top tea_set television_set tin_can toilet_paper
  traffic_light train_set trash_can tv_set vending_machine walking_stick washing_machine watering_can wet_suit
  whipped_cream wine_glass
