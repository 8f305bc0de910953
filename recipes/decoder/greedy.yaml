# Greedy decoding
