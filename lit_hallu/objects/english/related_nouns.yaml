# How nouns for objects are related, in the singular. Words are separated by spaces, and _ joins a phrase.
# Within one text, the words of a group are taken for one object.
synonyms:
  airplane: aeroplane aircraft plane
  beach: coast coastline seashore shore shoreline
  bicycle: bike
  bush: shrub shrubbery
  cabinet: cabinetry cupboard
  clothing: clothes
  couch: settee sofa
  countertop: counter worktop
  curtain: drape drapery
  donut: doughnut
  fence: fencing
  floor: flooring
  greenery: foliage vegetation
  motorcycle: motorbike
  net: netting
  path: footpath pathway trail walkway
  person: human individual
  racket: racquet
  railing: banister handrail
  refrigerator: fridge
  road: roadway street
  rock: boulder
  rug: carpet carpeting
  sea: ocean
  shelf: shelving
  slope: hill hillside incline
  stairs: staircase stairway
  statue: figurine sculpture statuette
  stove: cooktop stovetop
  table: tabletop
  television: television_set tv tv_set
  trash: debris garbage litter rubbish
# A word that may stand for a narrower one, as "the board" does after "a surfboard".
stands_for:
  ball: baseball basketball football softball volleyball
  board: chalkboard paddleboard skateboard snowboard surfboard whiteboard
  field: diamond infield meadow outfield pasture plain
  water: bay canal creek lake pond pool river sea stream waterway
# Words for a whole group of things, with their members by the built-in classes and these words.
groups:
  animal creature livestock mammal pet: bear bird cat cow deer dog elephant giraffe goat horse pig rabbit sheep zebra
  appliance: blender dishwasher microwave oven refrigerator toaster
  beverage drink: beer coffee juice milk soda tea wine
  building structure: barn bridge castle church house lighthouse shed tower
  clothing garment outfit: coat dress hoodie jacket jeans jersey pants shirt shorts skirt suit sweater uniform wetsuit
  cutlery silverware utensil: chopstick fork knife spatula spoon
  dessert dish food snack treat: >-
    bread cake cookie donut hot_dog meat pasta pastry pie pizza rice salad sandwich soup
  fruit produce: apple banana berry grape lemon orange peach pear strawberry
  furniture: bed bench cabinet chair couch dining_table dresser shelf
  greenery: bush grass plant tree
  meat: bacon beef chicken ham pork sausage steak
  vegetable: broccoli carrot cucumber lettuce onion pepper potato tomato
  vehicle: airplane bicycle boat bus car motorcycle train truck
  vessel watercraft: boat
# Parts wherever the text has named a thing of one of these kinds, by the built-in classes and these words.
parts_of:
  airplane bicycle boat bus car motorcycle train truck vehicle suitcase skateboard: >-
    cabin deck engine hood livery mast mirror propeller tank tire tyre vent wheel
  airplane boat bus car train truck: canopy door light plate seat window
  bicycle motorcycle: seat
  animal bear cat cow dog elephant giraffe horse sheep zebra: coat
  bird cap hat: bill visor
  cell_phone laptop tv camera tablet: key screen
  laptop: keyboard
  toilet: bowl seat tank
  oven: burner door
  refrigerator microwave toaster: compartment dispenser door drawer timer
  cabinet dresser wardrobe: door drawer shelf
  bookcase bookshelf: shelf
  cage crib fence gate: bar picket plank rail
  ceiling floor roof wall: grout paneling panelling plank shingle tile
  building castle church house structure tower: chimney dome plank spire steeple turret
  stairs: step
  lamp: bulb lampshade
  coat dress garment hoodie jacket shirt snowsuit sweater sweatshirt: collar hood
  bush greenery plant tree: bough branch canopy leaf twig
  apple fruit lemon melon orange: peel seed
  kite: streamer string
