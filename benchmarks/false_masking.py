"""How much of the real sessions is masked, though they hold no live secret."""

from support.false_masking import IDENTIFIERS, count_masking


def run(bench):
    counts, masked = count_masking()
    bench.measure(f"Places masked, with {len(masked)} different values", masked.total(), unit="places")
    for name in ("sessions", "lines", "bytes"):
        hidden = counts[f"masked {name}"]
        bench.measure(f"Masked: {hidden:,} of {counts[name]:,} {name}", 100 * hidden / counts[name], unit="%")
    for name in IDENTIFIERS:
        bench.measure(f"Masked {name}", counts[f"masked {name}"], unit="places")
