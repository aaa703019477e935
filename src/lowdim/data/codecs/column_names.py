"""What a column's name says about its values. Each pattern matches the result of `normalize_name`."""

import re

_PERSON = (
    "(?:person|individual|customer|cust|client|user|member|patient|employee|emp|staff|student|pupil|subject"
    "|participant|respondent|applicant|candidate|passenger|guest|visitor|subscriber|buyer|seller|owner|holder"
    "|cardholder|author|reviewer|driver|doctor|physician|nurse|teacher|agent|rep|salesperson|manager|contact"
    "|sender|recipient|assignee|payee|payer|borrower|tenant|donor|voter|player|household|kunde|kunden)"
)
_ACCOUNT = "(?:account|acct|konto|card|phone|telephone|tel|mobile|fax|passport|licen[cs]e)"
_RECORD = (
    "(?:policy|claim|loan|contract|order|invoice|transaction|txn|session|ticket|booking|visit|encounter"
    "|record|case|device|serial|tracking)"
)
_KEY = "(?:id|uid|uuid|key|no|nr|num|number|nummer|ref)"
_POSTAL = "(?:zip ?[3459]?|zipcode|postal|postcode|postalcode|plz|postleitzahl|pincode|fips|zcta)"
_PLACE = (
    "(?:country|nation|nationality|state|province|county|region|district|city|town|village|municipality"
    "|borough|neighbou?rhood|airport|station|port|origin|destination|location|place|land|stadt|ort)"
)
_CLASS = (
    "(?:shop|store|branch|site|plant|warehouse|department|dept|team|school|hospital|product|item|sku|brand"
    "|make|model|type|kind|category|class|group|segment|species|breed|genre|language|currency|industry"
    "|sector|occupation|job|role|status|diagnosis|version|sensor|machine)"
)


def _compile_suffix(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:^| )(?:{pattern})$")


ID = re.compile(r"(?:^| )id$|^id ")
KEY = re.compile(r"(?:^| )(?:key|uid|no|nr)$|^(?:index|unnamed 0)$")
ROW_NUMBER = re.compile(r"^(?:|x|v1|column ?[01]|index level 0|idx|row ?(?:num|number|index|names?)?)$")
CODE = _compile_suffix(f"{_POSTAL}|fips (?:state|county)|(?<!of )code")
PLACE = _compile_suffix(f"{_PLACE}(?: ?name| of [a-z]+)?")
# Names of categories that identify no person or record, however many labels they have.
CATEGORY = _compile_suffix(
    f"(?:{_PLACE}|{_CLASS}|{_POSTAL}|countries|cities)(?: ?(?:{_KEY}|name|code|title)| of [a-z]+)?"
)
# Names that only an identifier has.
IDENTIFIER = _compile_suffix(
    f"(?:{_PERSON}|{_ACCOUNT}|tax|national|security|insurance) ?{_KEY}|id {_PERSON}|{_PERSON} ?(?:name|code)"
    "|ssn|iban|mrn|imei|^(?:uid|uuid|guid)"
    "|(?:first|last|full|given|family|middle|maiden|sur|nick|fore|vor|nach) ?name"
)
# Names that an identifier may have, but also a category or a flag: `customer` may be "new" or "returning".
POSSIBLE_IDENTIFIER = _compile_suffix(f"{_PERSON}|{_ACCOUNT}|^name|login|e ?mail|address|[a-z]+ed by")
# Names of an identifier only if each value has few rows: `device_id` may have 5 values, or 5,000.
RECORD = _compile_suffix(f"{_RECORD}(?: ?{_KEY})?|name|file|filename|path|url|street")
RECORD_KEY = _compile_suffix(f"{_RECORD} ?{_KEY}")
PERSON_PREFIX = re.compile(f"^{_PERSON} ?[0-9]")
QUANTITY = _compile_suffix(
    "amount|balance|price|cost|revenue|sales|income|salary|budget|value|total|count|size|bytes|volume"
    "|population|gdp|cap|time|timestamp|date|ts|at|epoch|duration|age|usd|eur|hz|ns|ms"
)


def normalize_name(name: str) -> str:
    """Lowercase words separated by one space: `CustomerID` and `customer_id` both become `customer id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
