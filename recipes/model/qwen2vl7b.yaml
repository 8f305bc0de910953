# Qwen2-VL 7B
name: Qwen/Qwen2-VL-7B-Instruct
batch_tokens: 8192  # about 1 GB of keys, values and activations
processor:
  max_pixels: 262144  # 512 x 512, as the Obliviate authors set it
