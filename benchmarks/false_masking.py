"""How much of the corpus is masked, though it holds no live secret."""

from support.false_masking import IDENTIFIERS, count_masking


def run(bench):
    counts, values = count_masking()
    bench.measure("Different values masked in the corpus", len(values), unit="values")
    for name in ("lines", "bytes", *IDENTIFIERS):
        masked = counts[f"masked {name}"]
        bench.measure(f"Masked: {masked:,} of {counts[name]:,} {name}", 100 * masked / counts[name], unit="%")
