"""Rules in YAML and CEL: facts in, verdict out."""
