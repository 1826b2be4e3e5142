"""Cases, and checking them against the reference."""
