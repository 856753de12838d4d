#!/usr/bin/env python3
"""Update the model catalog from models.dev's api.json. Read the diff before you commit it.

Models that the source lacks are kept. So is the way a listed model is told to reason: the source does not say
enough about that, and a wrong value makes the provider refuse every request.

models.dev has no end dates. They come from LiteLLM's model_prices_and_context_window.json, if --ends names it.
A refresh after which a provider's default model would have one is refused.
"""

import argparse
import datetime
import json
import re
import sys
import urllib.request
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SOURCE = "https://models.dev/api.json"
CATALOG = Path(__file__).resolve().parent.parent / "crates/models/data/catalog.jsonl"
PRESETS = CATALOG.parent.parent / "src/provider/presets.rs"
PROVIDERS = ("anthropic", "deepseek", "google", "openai")
EFFORTS = ("none", "low", "medium", "high", "xhigh", "max")
MAX_SOURCE_BYTES = 64 << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default=SOURCE, help="a URL or a file (default: %(default)s)")
    parser.add_argument("--catalog", type=Path, default=CATALOG, help="the file to update")
    parser.add_argument("--ends", help="a URL or a file with LiteLLM's list of models")
    arguments = parser.parse_args()
    try:
        rows = [json.loads(line) for line in arguments.catalog.read_bytes().splitlines() if line.strip()]
        before = {row["model"]: row["facts"] for row in rows}
        source = load(arguments.source)
        after = refreshed(before, source)
        ends = {row["model"]: row["ends"] for row in rows if "ends" in row}
        if arguments.ends:
            ends |= end_dates(after, load(arguments.ends))
        check_defaults(ends, source)
        save(arguments.catalog, after, ends)
    except (OSError, ValueError) as error:
        sys.exit(f"refresh_catalog: {error}; the catalog is unchanged")
    for name, facts in sorted(after.items()):
        if facts != before.get(name):
            print("changed" if name in before else "added", name)


def load(source: str) -> Json:
    if source.startswith(("https://", "http://")):
        request = urllib.request.Request(source, headers={"User-Agent": "outboard-refresh-catalog"})
        stream = urllib.request.urlopen(request, timeout=60)
    else:
        stream = open(source, "rb")
    with stream:
        body = stream.read(MAX_SOURCE_BYTES + 1)
    if len(body) > MAX_SOURCE_BYTES:
        raise ValueError(f"{source} is over {MAX_SOURCE_BYTES >> 20} MiB")
    try:
        data = json.loads(body)
    except ValueError as error:
        raise ValueError(f"{source} is not JSON ({error})") from error
    if not isinstance(data, dict):
        raise ValueError(f"{source} is not an object of providers, as {SOURCE} is")
    return data


def refreshed(catalog: dict[str, Json], source: Json) -> dict[str, Json]:
    found = {}
    for provider in PROVIDERS:
        for model_id, model in source.get(provider, {}).get("models", {}).items():
            name = f"{provider}/{model_id}"
            try:
                if re.fullmatch(r"[\w.:-]+", model_id, re.ASCII) and suits_an_agent(model):
                    found[name] = facts_of(provider, model, catalog.get(name, {}))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                print(f"skipped {name}: {error!r}", file=sys.stderr)
    if not found:
        raise ValueError(f"the source has no usable model of {', '.join(PROVIDERS)}")
    return catalog | found


def end_dates(catalog: dict[str, Json], source: Json) -> dict[str, str]:
    found = {}
    for name in catalog:
        provider, model_id = name.split("/")
        prefix = {"google": "gemini/", "deepseek": "deepseek/"}.get(provider, "")
        if date := source.get(prefix + model_id, {}).get("deprecation_date"):
            found[name] = datetime.date.fromisoformat(date).isoformat()
    return found


def check_defaults(ends: dict[str, str], source: Json) -> None:
    """A default that ends fails every new user's first request."""
    defaults = re.findall(r'\.defaulting_to\("([^"]+)"\)', PRESETS.read_text())
    if not defaults:
        raise ValueError(f"{PRESETS} names no default model")
    ending = {name: f"ends on {date}" for name, date in ends.items()}
    for provider in PROVIDERS:
        for model_id, model in source.get(provider, {}).get("models", {}).items():
            if isinstance(model, dict) and model.get("status") == "deprecated":
                ending.setdefault(f"{provider}/{model_id}", "is deprecated")
    for name, fate in ending.items():
        # Gateways and clouds put a prefix before the id, and some write dots for its hyphens.
        plain = name.split("/")[-1].replace(".", "-")
        for default in defaults:
            if default.replace(".", "-").endswith(plain):
                raise ValueError(f"the default model {default} {fate}, so choose another in {PRESETS}")


def suits_an_agent(model: Json) -> bool:
    writes_text = model["modalities"]["output"] == ["text"]
    return writes_text and bool(model.get("tool_call")) and model.get("status") != "deprecated"


def facts_of(provider: str, model: Json, listed: Json) -> Json:
    limit = model["limit"]
    prices = tiered_prices(model["cost"]) if "cost" in model else listed.get("prices")
    window = tokens(limit.get("input") or limit["context"])
    if provider == "openai" and prices:
        # Compacting where the price doubles is cheaper than using the whole window.
        window = min([window] + [tier["above"] for tier in prices.get("tiers", [])])
    thinking, efforts = (listed["thinking"], listed["efforts"]) if listed else reasoning_of(model)
    facts = {
        "context_window": window,
        "max_output": min(tokens(limit["output"]), window),
        "vision": "image" in model["modalities"]["input"],
        "thinking": thinking,
        "efforts": efforts,
    }
    return facts | {"prices": prices} if prices else facts


def reasoning_of(model: Json) -> tuple[str, list[str]]:
    if not model.get("reasoning"):
        return "levels", []
    options = {option["type"]: option for option in model.get("reasoning_options") or []}
    usual = ["low", "medium", "high"]
    # Models that offer both take the older form in every API version.
    if "budget_tokens" in options:
        return "budget", usual
    if "effort" in options:
        return "levels", [level for level in EFFORTS if level in options["effort"]["values"]]
    return "unknown", usual


def tiered_prices(cost: Json) -> Json:
    steps = [(tier["tier"]["size"], tier) for tier in cost.get("tiers", []) if tier["tier"].get("type") == "context"]
    if not steps and "context_over_200k" in cost:
        steps = [(200_000, cost["context_over_200k"])]
    tiers = [{"above": tokens(size), "prices": flat_prices(tier)} for size, tier in steps]
    return flat_prices(cost) | ({"tiers": tiers} if tiers else {})


def flat_prices(cost: Json) -> Json:
    # A cache price of 0 means that there is no separate one.
    names = ["input", "output"] + [name for name in ("cache_read", "cache_write") if cost.get(name)]
    if not all(0 <= cost[name] < 1e6 for name in names):
        raise ValueError("a price is out of range")
    return {name: cost[name] for name in names}


def tokens(count: Any) -> int:
    if not isinstance(count, int) or not 0 < count < 1 << 32:
        raise ValueError(f"{count!r} is not a number of tokens")
    return count


def save(path: Path, catalog: dict[str, Json], ends: dict[str, str]) -> None:
    # The crate finds a model by the start of its line, so the key order and the lack of spaces matter.
    rows = (
        {"model": name, "facts": facts} | ({"ends": ends[name]} if name in ends else {})
        for name, facts in sorted(catalog.items())
    )
    partial = path.with_suffix(".partial")
    partial.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows), newline="\n")
    partial.replace(path)


if __name__ == "__main__":
    main()
