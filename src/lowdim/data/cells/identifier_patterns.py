"""The formats of values that identify a person or a record.

The patterns are for `re`. `PERSONAL` and its parts are also valid in RE2, which Arrow uses.
"""

import re
from typing import Any

import pyarrow.compute as pc

_EMAIL = r"[^\s@<>(),;:]+@[^\s@<>(),;:.]+\.[^\s@<>(),;:]+"
_SOCIAL_SECURITY_NUMBER = r"\b\d{3}[- ]\d{2}[- ]\d{4}\b"
_PHONE_NUMBER = (
    r"\+\d[\d ()-]{7,}\d|\(\d{2,5}\) ?\d{3,4}[ .-]?\d{3,4}\b|\b\d{3}[ .-]\d{3}[ .-]\d{4}\b"
    r"|\b0\d{1,4}[ /-]\d{3,4}[ -]?\d{3,4}\b|\b0\d(?:[ .]\d\d){4}\b"
)
_CARD_NUMBER = r"\b\d{4}[ -]\d{4,6}[ -]\d{4,5}(?:[ -]\d{1,4})?\b"
_IBAN = r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b"
_IP_ADDRESS = r"\b\d{1,3}(?:\.\d{1,3}){3}\b"
_IPV6_OR_MAC = (
    r"\b(?:[0-9A-Fa-f]{1,4}:){5,7}[0-9A-Fa-f]{1,4}\b|\b[0-9A-Fa-f]{4}:[0-9A-Fa-f:]*:[0-9A-Fa-f:]+\b"
)
_UUID = r"\b[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}\b"

PERSONAL = "|".join(
    [_EMAIL, _SOCIAL_SECURITY_NUMBER, _PHONE_NUMBER, _CARD_NUMBER, _IBAN, _IP_ADDRESS, _IPV6_OR_MAC]
)
# Keys whose format does not show what they identify: a shop may have one, as well as a customer.
OPAQUE = rf"{_UUID}|\b[0-9A-Fa-f]{{24,}}\b|(?:^|[^\d.,])\d{{9,}}"

# Frequent given names in several languages, without those that are also common words or places.
_GIVEN_NAMES = re.sub(
    r"\s+",
    "|",
    """aaron adam ahmed aisha alan albert alejandro alex alexander ali alice alicia amanda amir amy ana andrea
    andreas andrew angela ann anna anne anthony antonio arjun arthur ashley barbara ben benjamin betty bob
    brandon brenda brian bruno carl carla carlos carmen carol catherine charles chen chloe chris christian
    christina christine christopher claire clara claudia cynthia daniel dave david deborah dennis diana diego
    dmitri donald donna dorothy douglas edward elena elizabeth emily emma eric erin eva eve fatima felix
    fernando francesca francisco frank fred gabriel gary george giovanni giulia giuseppe greg gregory hannah
    hans harry hassan heather heidi helen henry hiroshi hugo ian ibrahim ines ingrid irene isabel isabella
    ivan jack jacob james jane janet jason javier jean jeffrey jennifer jeremy jessica joao joe john jonas
    jonathan jorge jose joseph joshua juan judy julia julie justin karen karl kate katherine kathleen kelly
    kenji kenneth kevin kimberly klaus lars laura lauren lena leo liam linda lisa luca lucas lucia lucy luis
    manuel marco margaret maria marie mario marta martin mary matthew maya megan mehmet mei melissa mia
    michael michelle miguel mike mohamed mohammed muhammad nancy natalia nicholas nicole nina noah nora olga
    oliver olivia omar oscar pablo pamela patricia patrick paul paula pedro peter pierre priya rachel rahul
    raj raymond rebecca richard robert ronald ruth ryan sam samantha samuel sandra sara sarah scott sergei
    sharon simon sofia sophia sophie stefan stephanie stephen steve steven susan thomas timothy tom tyler
    victor walter wei william yuki yusuf zoe""",
)
LETTER = r"[^\W\d_]"
_UPPER, _LOWER = r"[^\W\d_a-z\xdf-\xff\u0430-\u044f]", r"[^\W\d_A-Z]"
_CAPITALIZED_WORD = rf"{_UPPER}(?:{LETTER}|['.-])*,?"

GIVEN_NAME = f"(?i)^(?:{_GIVEN_NAMES})$"
FULL_NAME = rf"(?i)^(?:{_GIVEN_NAMES})[ _.]{LETTER}|, (?:{_GIVEN_NAMES})\b|\b(?:mrs?|ms|miss|dr)\.? {LETTER}"
CAPITALIZED_WORDS = rf"^{_CAPITALIZED_WORD}(?:[ _](?:{_LOWER}{{2,3}} )*{_CAPITALIZED_WORD}){{1,4}}$"
LATER_CAPITALIZED_WORD = f"{LETTER},? {_UPPER}{_LOWER}"
# A serial number, URL, handle, file name, hash or name joined by punctuation. Categories may look alike.
ENTITY = (
    rf"^.*?(?:{LETTER}|\d{{3}}).*\d{{4}}|^\d\d-\d\d-\d\d$|://|^@|\.[a-z]{{3,4}}$|^[0-9a-f]{{8,}}$"
    rf"|^{_UPPER}{_LOWER}+[_.]{_UPPER}|^{LETTER}+[-_#]?\d{{3}}$"
)


def remove_identifiers(texts: Any) -> Any:
    """The Arrow strings `texts`, with a space in place of each `PERSONAL` or `OPAQUE` identifier."""
    return pc.replace_substring_regex(texts, rf"{PERSONAL}|{_UUID}|\b[0-9A-Fa-f]{{24,}}\b|\d{{9,}}", " ")
