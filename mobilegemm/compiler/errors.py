"""What the compiler's stages raise. A front end turns these into messages that name the node."""


class UnsupportedError(Exception):
    """Says why one node can't be compiled."""


class LimitError(Exception):
    """Says which limit the model is past. Nothing more of it is read."""
