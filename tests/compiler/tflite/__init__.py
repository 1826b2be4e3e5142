"""TFLite files, which are written here through the schema and checked against LiteRT."""
