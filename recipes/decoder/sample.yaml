# One sample: the control for decoders that sample
