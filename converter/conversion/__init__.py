"""Post-training quantization (PTQ): the config, the pipeline, and a package for each stage."""
