# For compare: every method on SmolVLM-256M, sized for a CPU; needs data.root
defaults:
  - model: smolvlm256m
  - _self_
caption:
  max_new_tokens: 128
guard:
  share: 0.2
# Obliviate on greedy captions alone, which takes minutes where recipe=obliviate_smolvlm256m takes hours.
unlearn:
  alpha: 1.5
  average: batch
  lr: 9.0e-5
  batch_size: 4
data:
  retain_ratio: 2
  max_train: 500
  max_val: 100
tuning:
  images: 20
cost_images: 1
popev2:
  threshold_pairs: 0
drift:
  images: 1
rows:
  Greedy: ""
  Greedy cut short: decoder=cut_short benchmarks=[chair] cost_images=0
  Obliviate: method=obliviate tuning.values=[0.5,1.5,3]
  Distill (ours): method=distill benchmarks=[chair]
  Tilt (ours): method=tilt tilt.pairs=100
  Self-Validation: decoder=filter_aggregate benchmarks=[chair] extract.mode=open verify.threshold=0.85
  # These three have the same data and steps, as in the Obliviate paper's Table 3.
  Head, 160 samples: method=obliviate data.forget_samples=32 data.retain_ratio=4 unlearn.batch_size=4 benchmarks=[]
    unlearn.alpha=0.5 guard.min_length=0 guard.max_length=100 guard.max_repetition_rise=100 guard.max_truncated_rise=100
  Full fine-tuning: method=full data.forget_samples=32 data.retain_ratio=4 unlearn.batch_size=4
  LoRA: method=lora data.forget_samples=32 data.retain_ratio=4 unlearn.batch_size=4
  Less-is-More: method=less_is_more tune.max_samples=64 unlearn.batch_size=4
  Nullu: method=nullu data.forget_samples=32
  Steering: method=steer data.forget_samples=32
  Head ablation: method=ablate_heads data.forget_samples=32
  # Eight steps, where the papers take hundreds or thousands, so the rates are higher than theirs.
  HA-DPO: method=hadpo data.forget_samples=32 unlearn.batch_size=4 tuning.values=[5e-6,2e-5,5e-5]
  POVID: method=povid data.forget_samples=32 unlearn.batch_size=4 tuning.values=[5e-6,2e-5,5e-5]
  Sampling: decoder=sample benchmarks=[chair]
  VCD: decoder=vcd data.max_val=30
  VDD: decoder=vdd
  DeCo: decoder=deco
  PAI: decoder=pai
  M3ID: decoder=m3id
  ICD: decoder=icd
  VISTA: decoder=vista
  # These three are slow. On so few photos they show their cost and not their effect, so their option is set, not tuned.
  OPERA: decoder=opera data.max_val=5 decoding.weight=1
  CGD: decoder=cgd data.max_val=10 benchmarks=[chair] decoding.match_model=google/siglip-base-patch16-224
    decoding.temperature=0.2
  # OWL-ViT's scores are lower than Grounding DINO's, and 0.1 is its usual threshold.
  HALC: decoder=halc data.max_val=5 benchmarks=[chair] decoding.match_model=google/siglip-base-patch16-224
    decoding.detect_model=google/owlvit-base-patch32 decoding.box_threshold=0.1
