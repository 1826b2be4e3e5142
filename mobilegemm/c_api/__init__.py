"""The C API as data, read from the public header."""
