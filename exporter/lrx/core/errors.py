"""The one exception that stands for a user's mistake."""


class LrxError(Exception):
    """Bad input or environment. The message gives the subject, what was found and the way out."""


def first_line(error: BaseException) -> str:
    """A library's complaint, cut to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:400] if lines else type(error).__name__
