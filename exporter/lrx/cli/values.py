"""Option values that hold a list or JSON."""

import json
from typing import Any


def words(text: str) -> list[str]:
    """The items of "a,b,c", with or without brackets around them."""
    return [item.strip() for item in text.strip("[]() ").removesuffix(",").split(",")]


def whole_numbers(text: str) -> list[int]:
    try:
        return [int(item) for item in words(text)]
    except ValueError:
        raise ValueError("expected whole numbers with commas between them") from None


def numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in words(text)]
    except ValueError:
        raise ValueError("expected numbers with commas between them") from None


def shape(text: str) -> list[int]:
    """The sizes in "3,224,224" or "3x224x224"."""
    return whole_numbers(text.lower().replace("x", ","))


def json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError):
        raise ValueError("expected a JSON object, such as '{\"num_classes\": 10}'") from None
