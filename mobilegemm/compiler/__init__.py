"""A trained model in, and a plan of loops and memory out. docs/architecture.md has the stages."""
