# DeCo (Wang et al., 2025): correct the last layer by an earlier one
decoding:
  alpha: 0.6
  top_k: 20
  top_p: 0.9
  first_layer: 0.625  # shares of the depth: layers 20 to 28 of 32
  last_layer: 0.875
  temperature: 0.0
