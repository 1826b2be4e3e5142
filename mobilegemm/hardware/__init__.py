"""What the machines are: instruction sets, their tiles, in-order pipelines, targets and GPUs."""
