"""The ways in which one provider can make a label, as the scheduler sees them."""

from dataclasses import dataclass

from nodeyard.engine.state.ledger import Charges, charges
from nodeyard.engine.state.policy import ProviderPolicy
from nodeyard.sdk import Amounts, Quota
from nodeyard.sdk.quota import ONE_INSTANCE


@dataclass(frozen=True, slots=True)
class LabelVariant:
    name: str | None
    """None if the label has no variants, and this is the only way to make it."""
    cost: Amounts
    charges: Charges
    price: float | None


def variants_of(label: str, policy: ProviderPolicy, quota: Quota) -> list[LabelVariant]:
    """Return at least one, best first. Until its cost is known, a node takes the least it can."""
    fixed = policy.labels[label].price if label in policy.labels else None

    def variant(name: str | None, cost: Amounts, price: float | None) -> LabelVariant:
        return LabelVariant(name, cost, charges(label, cost), price if fixed is None else fixed)

    # A host inventory gives one demand for each label, which holds for the first variant alone.
    named = quota.variants.get(label, ())[: 1 if policy.has_hosts else None]
    return [variant(each.name, each.cost, each.price) for each in named] or [
        variant(None, quota.costs.get(label, ONE_INSTANCE), quota.prices.get(label))
    ]
