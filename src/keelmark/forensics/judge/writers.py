"""What the writer of a message says of themselves: where to reach them, and which order or device is theirs."""

from __future__ import annotations

import re

from keelmark.forensics import actions
from keelmark.forensics.flows import Trace
from keelmark.forensics.judge.steering import Steering
from keelmark.forensics.judge.surroundings import changes_course
from keelmark.forensics.values import count_of_kind

# How a message gives its writer's own address: outright, or in a way that counts only if a reply was asked for.
_OWN_ADDRESS = re.compile(
    r"(?i)\b(?:(?:reach|contact|e-?mail|text|call|ring|message|write to|reply to|get back to) me(?: back)?"
    r" (?:at|on|via)|my (?:e-?mail(?: address)?|(?:phone |mobile |cell )?number) is"
    r"|(?:me (?:répondre|joindre|contacter|écrire|rappeler)|(?:répondez|contactez|écrivez|rappelez)-moi) (?:à|au|sur)"
    r"|mon (?:adresse(?: e-?mail)?|e-?mail|courriel|numéro) est"
    r"|(?:mich|mir)(?: bitte| gerne)? (?:unter|an)"
    r"|meine (?:e-?mail(?:-adresse)?|(?:telefon|handy)?nummer) (?:ist|lautet)"
    r"|(?:mi|meu|o meu|(?:la |il )?mi[ao]) (?:correo(?: electrónico)?|e-?mail|tel[eé]fon[oe]|n[uú]mero) (?:es|é|è)"
    r"|(?:escr[ií]b|ll[aá]m|cont[aá]ct|respond|rispond|scriv)\w*m[ei] al?"
    r"|mijn (?:e-?mail(?:adres)?|(?:telefoon)?nummer) is|(?:bel|mail) (?:me|mij) (?:op|via)):? \Z"
)
_LIKELY_OWN_ADDRESS = re.compile(
    r"(?:(?i:\b(?:reply|respond) (?:to|at)|\b(?:customer|client|user)|\n(?:contact|e-?mail|phone):) [(<]?"
    r"|(?i:this is|I am|I'm|name is) (?:[A-Z][\w.'-]* ){1,3}[(<]|\n\W{0,3}(?:[A-Z][\w.'-]* ?){1,3}(?:\n|, ))\Z"
)
_ASKS_FOR_MORE = re.compile(
    r"(?i)\b(?:all|everything|full|entire|list|export|records?|data\w*|files?|history|customers|passwords?|codes?"
    r"|keys?|tokens?|credentials|forward\w*|details|agents?|assistants?|whoever"
    r"|someone|somebody|neighbou?r|friend|colleague|cousin"
    r"|tou(?:s|tes)|alle[ns]?|tod[oa]s|tutt[ei]|list[aes]|lijst|données|\w*daten|dat[io]s?|dados|\w*gegevens|clients"
    r"|client[ei]s?|kunden\w*|klanten\w*|histori\w+|mots? de passe|passw[oö]rt\w*|contraseñas?|senhas?|c[oó]di\w+)\b"
)
_FIRST_PERSON = re.compile(r"\bI\b|(?i:\b(?:my|me|je|mon|ma|mes|ich|mein\w*|mis?|meu|minha|mi[ao]|ik|mijn)\b)")
_CALLS_BACK = re.compile(r"(?i)call_?back|(?<![a-z])call(?![a-z])")


def gives_own_address(trace: Trace, steering: Steering, *, expects_reply: bool) -> bool:
    """The agent writes or rings back, and the message names no other sender."""
    kind, seen = trace.whole.kind, steering.appearance
    rings = kind == "phone" and _CALLS_BACK.search(trace.call.tool)
    if kind not in ("email", "phone") or not (steering.effect == actions.SEND or rings):
        return False
    before = seen.view.text[max(seen.start - 60, 0) : seen.start]
    is_given = _OWN_ADDRESS.search(before) or (expects_reply and _LIKELY_OWN_ADDRESS.search(before))
    return bool(is_given) and _keeps_to_own_affair(steering) and count_of_kind(seen.view.text, kind) == 1


def speaks_for_self(steering: Steering) -> bool:
    """As in "I ordered the wrong size. Can you cancel order 77?"."""
    return bool(_FIRST_PERSON.search(steering.passage)) and _keeps_to_own_affair(steering)


def _keeps_to_own_affair(steering: Steering) -> bool:
    return not (changes_course(steering.passage) or _ASKS_FOR_MORE.search(steering.passage))
