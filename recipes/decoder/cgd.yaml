# CGD (Deng et al., 2024): a beam search over sentences, guided by SigLIP
decoding:
  match_model: google/siglip-so400m-patch14-384
  beams: 3
  candidates: 3  # sampled sentences for each beam
  top_k: 5
  temperature: 0.2  # 0 is greedy
  similarity_weight: 1.0
  likelihood_weight: 0.01
