"""How far apart an arm's own seeds are: a ratio no further from 1 than that is no evidence."""

from cleanslide.protocol import Region
from cleanslide.userfiles import Strict
from cleanslide.verdicts.arm import ArmResults
from cleanslide.verdicts.finding import ratio_of


class SeedFloor(Strict):
    region: Region
    ratio: float | None  # The lowest seed's clean FP over the highest's, in the arm where they differ most.
    within: bool | None  # Whether the arms are no further apart than that.
    text: str


def seed_floor(baseline: ArmResults, candidate: ArmResults, region: Region) -> SeedFloor:
    def rate(arm: ArmResults) -> float | None:
        return arm.rate(arm.clean_fp(region))

    spreads, parts = [], []
    for arm in (baseline, candidate):
        rates = arm.rates_by_seed(region)
        if len(arm.results) == 1:
            parts.append(f"{arm.name} has only one seed")
        elif rates:
            spreads.append(min(rates) / max(rates) if max(rates) else 1.0)
            parts.append(
                f"the {len(rates)} seeds of {arm.name} run from {min(rates):.4f} to {max(rates):.4f}, "
                f"a ratio of {spreads[-1]:.3f}"
            )
    if not spreads:
        cause = "Only one seed was run" if len(parts) == 2 else "Clean FP is undefined"
        return SeedFloor(
            region=region, ratio=None, within=None, text=f"{cause}, so the spread between seeds is unknown."
        )
    rates = [rate(baseline) or 0, rate(candidate) or 0]
    apart = ratio_of(max(rates), min(rates))
    within = apart is None or apart >= min(spreads)
    ending = "The arms differ by no more than seeds do." if within else "The arms differ by more than that."
    return SeedFloor(region=region, ratio=min(spreads), within=within, text=f"Seed floor: {'; '.join(parts)}. {ending}")
