"""How far two results are apart."""


def figures(node, path=()):
    if isinstance(node, dict):
        if node.get("value") is not None:
            yield path, node["value"]
        for key, inner in node.items():
            yield from figures(inner, (*path, key))


def largest_gap(one, other):
    ours, theirs = (dict(figures(result.metrics.model_dump())) for result in (one, other))
    assert ours.keys() == theirs.keys()
    return max(abs(ours[name] - theirs[name]) for name in ours)
