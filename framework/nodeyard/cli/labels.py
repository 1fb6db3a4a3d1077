"""The `label` command."""

from nodeyard.cli import output
from nodeyard.cli.options import AsJson, group
from nodeyard.client import Client, Label, LabelSource
from nodeyard.util.text import listed
from nodeyard.util.units import format_amount

app = group()


@app.remote_command("list")
def list_labels(client: Client, as_json: AsJson = False) -> None:
    """List the labels that you may ask for, and how many nodes of each could start now."""
    empty = "There is no label that you may ask for."
    output.listing(
        client.labels(), _row, empty, as_json, optional=["PRICE", "IMAGE", "DESCRIPTION"]
    )


def _size(source: LabelSource) -> str:
    amounts = (item for item in (source.cost or {}).items() if item != ("instances", 1))
    texts = (f"{format_amount(name, amount)} {name}" for name, amount in amounts)
    return ", ".join("1 core" if text == "1 cores" else text for text in texts)


def _row(label: Label) -> output.Row:
    sizes = dict.fromkeys(filter(None, map(_size, label.providers)))
    prices = dict.fromkeys(filter(None, (output.price(each.price) for each in label.providers)))
    available = "no limit" if label.available is None else f"{label.available:,}"
    if label.available == 0:
        available += (
            f" ({'; '.join(f'{each.provider}: {each.reason}' for each in label.providers)})"
        )
    return {
        "LABEL": label.name,
        "SIZE": " or ".join(sizes) or None,
        "PRICE": " or ".join(prices) or None,
        "IMAGE": listed(dict.fromkeys(each.image for each in label.providers if each.image))
        or None,
        "PROVIDERS": listed(each.provider for each in label.providers),
        "WARM": label.warm,
        "CAN START NOW": available,
        "DESCRIPTION": label.description,
    }
