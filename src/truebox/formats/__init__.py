"""The files that users bring and take away: results, labels, annotations, recipes and plans."""
