from itertools import pairwise


def assert_prefix_free(words):
    """In sorted order, a word that starts (or equals) another stands right before such a word."""
    ordered = sorted(words)
    assert len(ordered) > 1
    assert not [pair for pair in pairwise(ordered) if pair[1].startswith(pair[0])]
