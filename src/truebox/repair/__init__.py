"""Finding where two graphs part ways, and the repairs that turn a failed plan into another."""
