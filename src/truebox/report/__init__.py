"""One self-contained HTML page about a verdict, a build or a diagnosis."""
