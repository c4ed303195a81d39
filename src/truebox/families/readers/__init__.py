"""One reader for each kind of decoding. Each picks the rows that reach a score, and touches no others."""
