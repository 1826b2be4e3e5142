"""Reading TFLite (LiteRT) files."""
