# HALC (Chen et al., 2024): decode object words again from crops
decoding:
  detect_model: IDEA-Research/grounding-dino-tiny
  match_model: Salesforce/blip-itm-base-coco
  box_threshold: 0.45
  expansion: 0.6
  pairs: 2  # of crops; each gives two candidates
  alpha: 0.05
  beams: 1  # as in the authors' README; their script has 3
