"""What truebox knows about detectors: `recognise` proposes a graph's recipe, and `decode` reads outputs by one.

Nothing is imported here, so that decoding does not pay for loading the graph libraries.
"""
