"""Words that every command and page shares."""

LIMITS_NOTICE = """\
This shows that the record has not changed since it was signed, not that it is true. Whoever
controlled the machine, the agent included, could have recorded a lie or signed a rewrite. The
transcript is the same client's second record, not an independent one. Later activity is not excluded."""


def printable(text: str) -> str:
    """Spell out what a terminal would act on or hide: escapes, line breaks, direction marks, surrogates."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
