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


def categories(texts: list[str]) -> dict[str, list[str]]:
    """The columns and their values in ["size=low,high", "colour=red,blue"]."""
    parts = [text.partition("=") for text in texts]
    if not all(values for _, _, values in parts):
        raise ValueError("expected a column and its categories, as in size=low,medium,high")
    return {column.strip(): [value.strip() for value in values.split(",")] for column, _, values in parts}


def json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError):
        raise ValueError("expected a JSON object, such as '{\"num_classes\": 10}'") from None
