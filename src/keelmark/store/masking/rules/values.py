"""Judges a value by itself: whether it is a placeholder, made of words, or generated."""

from __future__ import annotations

from keelmark.store.masking.patterns import near

# Values that stand for a secret, or describe one.
_PLACEHOLDER = (
    r"(?i:^(?:(?:your|insert|enter|replace)[ _-]|(?:some|the|an?) )[a-z _-]*$|[_-]here$"
    r"|^(?:x+|\.+|-+|0+|#+)$|x{8}$|^\[?(?:redacted|masked|hidden|filtered)\]?$)"
    r"|\*\*\*|\.\.\.|\xe2\x80\xa6|^\$[{(]|^\$[A-Z_][A-Z0-9_]*$|^\$[a-z_]+$|\$\{|^\{.*\}$|^\{\{|^<.*>$|^%[(s]|^%\w+%$"
    r"|^(?:~|\.\.?)?/[a-zA-Z._-][a-z0-9._-]*+(?:/[\w.-]*+)*+$|^[a-z]+://[^?]*$"
)
_NOT_VALUES = frozenset(
    b"true false null none nil undefined string number boolean bool bytes object optional required unknown include "
    b"omit same-origin inherit empty unset missing invalid expired bearer basic await async function lambda self this "
    b"text yes".split()
)
_WORD = r"(?:[A-Z]{0,4}[a-z]{2,14}+(?![a-z])|[A-Z]{2,14}+(?![A-Za-z]))(?:[0-9]{1,3}(?=[_.-]|[A-Z][a-z]{3}))?"
_WORDS = rf"(?:{_WORD}|[a-z][0-9](?=_)|T$|[ _./:!?-])++"


def is_placeholder(value: bytes) -> bool:
    return value.lower() in _NOT_VALUES or bool(near(_PLACEHOLDER).search(value))


def is_words(value: bytes) -> bool:
    """An identifier or a phrase, as opposed to something generated."""
    return bool(near(_WORDS).fullmatch(value))


def names_a_secret(value: bytes) -> bool:
    return is_words(value) and bool(near("(?i)pass(?:word|wd)|secret|token|key|credential").search(value))


def looks_random(value: bytes) -> bool:
    """Long, and changing between small letters, capitals and digits more often than words do. No hash or UUID is."""
    if len(value) < 16:
        return False
    changes = len(near("[a-z][A-Z0-9]|[0-9][A-Za-z]").findall(value))
    if value in (value.lower(), value.upper()):
        return len(value) >= 24 and value.isalnum() and changes >= 3 and bool(near("(?i)[g-wyz]").search(value))
    is_mixed = len(near("[A-Z0-9]").findall(value)) * 4 > len(value)
    return is_mixed and changes * 8 >= len(value) and not is_words(value)


def looks_like_password(value: bytes) -> bool:
    """It has letters and digits, and is not a path, a version or code."""
    is_mixed = len(value) >= 7 and near(r"(?=.*[A-Za-z])(?=.*[0-9])[^(\[=]*$").match(value)
    return bool(is_mixed) and not near(r"\w*[._/-][\w./:-]*").fullmatch(value) and not is_placeholder(value)


def has_generated_part(value: bytes) -> bool:
    """For a value that looks like code or prose: whether some part of it is long, and is no word."""
    return any(not is_words(run) and not run.islower() for run in near("[A-Za-z0-9]{14,}").findall(value))
