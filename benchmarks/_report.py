"""What the benchmarks share: how a result is printed beside its target."""


def report(title, ours, peer, unit, *, at_most=None, at_least=None):
    """Print *ours* and *peer* with their ratio, and whether that meets its target."""
    ratio = ours / peer
    if at_most is not None:
        verdict = f"target <= {at_most:g}: {'met' if ratio <= at_most else 'MISSED'}"
    elif at_least is not None:
        verdict = f"target >= {at_least:g}: {'met' if ratio >= at_least else 'MISSED'}"
    else:
        verdict = "no target"
    print(f"{title:<52}{ours:>12,.1f} vs {peer:>10,.1f} {unit:<9} ratio {ratio:5.2f}  {verdict}")
