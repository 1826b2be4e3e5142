"""The library's layers as data: their weights, precisions and requantization."""
