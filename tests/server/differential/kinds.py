"""What an operand can be: a value of a type, or a text or a number with a special use, such as a pattern."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random


@dataclass(frozen=True)
class Kind:
    sql: str
    edges: list[str]
    draw: Callable[[Random], object] | None = None

    def value(self, dice):
        """As text, or None for NULL."""
        if dice.random() < 0.07:
            return None
        return str(self.draw(dice)) if self.draw and dice.random() < 0.55 else dice.choice(self.edges)


def listed(text):
    """Of values with `¦` or a line break between them."""
    return [value for line in text.strip().splitlines() for value in line.strip().split("¦")]


def integers(sql, bits):
    def draw(dice):
        bound = 2 ** dice.choice([2, 3, 4, 7, bits - 1])
        return dice.randrange(-bound // 2, bound)

    return Kind(sql, [str(n) for n in (0, 1, -1, 2, 3, 10, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)))], draw)


def decimal(dice, whole, scale):
    bound = 10 ** (dice.choice([0, 1, 1, 2, 3, whole]) + scale)
    return format(Decimal(f"{dice.randrange(-bound // 2, bound)}e-{scale}"), "f")


def decimals(precision, scale):
    largest = format(Decimal(f"{'9' * precision}e-{scale}"), "f")
    edges = ["0", "1", "-1", "2", "10", "0.5", "-2.5", largest, f"-{largest}", format(Decimal(f"1e-{scale}"), "f")]
    return Kind(f"decimal({precision},{scale})", edges, lambda dice: decimal(dice, precision - scale, scale))


def double(dice):
    return dice.choice(
        [round(dice.uniform(-10, 100), 2), dice.uniform(-1, 1), math.ldexp(dice.random(), dice.randrange(-70, 70))]
    )


def real(dice):
    return struct.unpack("f", struct.pack("f", double(dice)))[0]


def text(dice):
    return "".join(dice.choices("aaabbcAB  12,.%_\\'\"é日", k=dice.randrange(9)))


def moment(dice):
    first, years = dice.choice([(2023, 3), (2023, 3), (1960, 80), (1, 9998)])
    unit = dice.choice([1, 1000, 10**6, 1800 * 10**6])
    return datetime(first, 1, 1) + timedelta(microseconds=unit * dice.randrange(years * 365 * 86400 * 10**6 // unit))


def interval(dice):
    parts = [
        f"{dice.randrange(-14, 30)} months",
        f"{dice.randrange(-20, 45)} days",
        f"{dice.randrange(-30, 60)} hours",
        f"{dice.randrange(-60, 100)} minutes",
        f"{dice.randrange(-(10**7), 10**8) / 10**6:f} seconds",
    ]
    return " ".join([part for part in parts if dice.random() < 0.4] or parts[1:2])


def arrays(element):
    def item(value):
        return "NULL" if value is None else '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'

    def draw(dice):
        return "{" + ",".join(item(element.value(dice)) for _ in range(dice.randrange(1, 5))) + "}"

    first, second = map(item, element.edges[:2])
    edges = [
        "{}",
        "{NULL}",
        f"{{{first}}}",
        f"{{{first},NULL}}",
        f"{{{first},{second}}}",
        f"{{{second},{first},{second}}}",
    ]
    return Kind(f"{element.sql}[]", edges, draw)


FLOATS = listed("0¦-0¦1¦-1¦0.5¦1.5¦2.5¦-2.5¦0.1¦2¦10¦90¦1e15¦1e-5¦2147483647.5¦NaN¦Infinity¦-Infinity")
DAYS = listed("""
    2024-02-29¦1970-01-01¦1969-12-31¦2000-01-01¦2023-12-31¦2024-01-31¦2021-01-03¦2024-12-30
    0001-01-01¦9999-12-31¦1582-10-10¦0044-03-15 BC¦infinity¦-infinity
""")
MOMENTS = DAYS + listed("""
    2024-03-31 02:30:00¦2024-10-27 02:30:00¦2024-03-10 07:00:00¦1969-12-31 23:59:59.999999¦2024-02-29 12:00:00.5
    9999-12-31 23:59:59.999999
""")

SCALARS = {
    "boolean": Kind("boolean", ["true", "false"]),
    "smallint": integers("smallint", 16),
    "integer": integers("integer", 32),
    "bigint": integers("bigint", 64),
    "decimal5": decimals(5, 2),
    "decimal10": decimals(10, 0),
    "decimal18": decimals(18, 6),
    "decimal38": decimals(38, 10),
    "numeric": Kind(
        "numeric",
        listed("0¦1¦-1¦2¦0.5¦1.50¦-2.5¦19.99¦100¦0.001¦9223372036854775808¦0.000000000000000000001"),
        lambda dice: decimal(dice, 20, dice.choice([0, 1, 2, 3, 12])),
    ),
    "real": Kind("real", [*FLOATS, "3.4028235e38", "1e-45", "16777216"], real),
    "double": Kind("double precision", [*FLOATS, "1.7976931348623157e308", "5e-324", "9223372036854775808"], double),
    "text": Kind(
        "text", listed("a¦abc¦¦ ¦b¦ABC¦ a b ¦a,b,,c¦hello wORLD¦it's¦NULL¦12¦Éß日本😀¦a\\b¦{a}") + ["a\nb\t"], text
    ),
    "varchar": Kind("varchar(5)", listed("a¦¦abc¦abcde¦a  ¦é日本"), lambda dice: text(dice)[:5]),
    "bytea": Kind(
        "bytea",
        listed(r"\x61¦\x¦\x00¦\x616263¦\xff00275c¦\xc3a9"),
        lambda dice: "\\x" + dice.randbytes(dice.randrange(6)).hex(),
    ),
    "uuid": Kind("uuid", ["0" * 32, "f" * 32], lambda dice: dice.randbytes(16).hex()),
    "date": Kind("date", DAYS, lambda dice: moment(dice).date()),
    "time": Kind("time", listed("00:00¦12:00¦24:00¦23:59:59.999999¦01:02:03.5"), lambda dice: moment(dice).time()),
    "timestamp": Kind("timestamp", MOMENTS, moment),
    "timestamptz": Kind("timestamptz", MOMENTS, lambda dice: f"{moment(dice)}{dice.choice(['+00', '-08', '+05:30'])}"),
    "interval": Kind(
        "interval",
        listed("""
            1 day¦24 hours¦0¦1 month¦30 days¦25 hours¦-1 day¦1 year¦360 days¦1 month -1 day¦1 day -1 second
            0.000001 seconds¦15 minutes¦1000 years¦-1 year -2 months -3 days -04:05:06.7
        """),
        interval,
    ),
}
ELEMENTS = [name for name in SCALARS if name not in ("decimal10", "decimal18", "decimal38", "varchar")]
TYPES = SCALARS | {f"{name}[]": arrays(SCALARS[name]) for name in ELEMENTS}


def texts(values):
    return Kind("text", listed(values))


def numbers(first, last):
    return Kind("integer", [str(n) for n in (first, 0, 1, 1, 2, last)], lambda dice: dice.randint(first, last))


def pieced(values, most=5):
    """Texts of several pieces."""
    pieces = listed(values)
    return Kind("text", pieces, lambda dice: "".join(dice.choices(pieces, k=dice.randint(2, most))))


# These are never computed, so their size is bounded and they are mostly of the right form.
SPECIALS = {
    "count": numbers(-3, 12),
    "position": numbers(-1, 4),
    "year": Kind("integer", listed("2024¦2023¦1¦0¦-44¦9999¦1900")),
    "month": numbers(0, 13),
    "day": numbers(0, 32),
    "hour": numbers(-1, 25),
    "second": Kind("double precision", listed("0¦1.5¦59.999999¦60¦61¦-1¦30¦0.0000005¦NaN")),
    "code": Kind("integer", listed("65¦0¦-1¦233¦26085¦128512¦55296¦1114112¦10")),
    "letters": texts("a¦b¦ab¦¦,¦ ¦é¦bc¦a "),
    "unit": texts("""
        microseconds¦milliseconds¦second¦minute¦hour¦day¦week¦month¦quarter¦year¦decade¦century¦millennium
        HOUR¦days¦mon¦epoch¦dow¦doy¦isodow¦isoyear¦timezone¦fortnight
    """),
    "zone": texts("""
        UTC¦Europe/Berlin¦America/New_York¦Asia/Kolkata¦Australia/Lord_Howe¦europe/london¦EST¦PST¦CET¦+02¦-03:30¦UTC+3
        Mars/Olympus
    """),
    "like": pieced("%¦%¦_¦a¦b¦A¦é¦\\%¦\\_¦\\\\¦\\¦!¦c¦ ", 4),
    "similar": pieced("%¦_¦a¦b¦(a|b)¦[a-c]¦c*¦b+¦.¦a{2}¦\\%¦c?", 4),
    "regex": pieced(
        r"a¦b¦.¦^¦$¦(a)¦(b|c)¦[a-c]+¦\d¦\s*¦\w+¦(.)¦a*¦b?¦[^a]¦é¦,¦[[:upper:]]¦\.¦a{1,2}¦(?:ab)¦.*?¦\y¦(", 3
    ),
    "replacement": texts(r"x¦¦\1¦[\&]¦\2\1¦$1¦\\¦é"),
    "flags": texts("g¦i¦gi¦¦c¦n¦s¦x¦z"),
    "encoding": texts("hex¦base64¦escape¦HEX¦rot13"),
    "charset": texts("UTF8¦utf-8¦LATIN1¦nonsense"),
    "encoded": texts(r"6162¦YWJj¦YQ==¦YQ¦¦a\000b¦6¦zz¦61 62¦\\"),
    "format": pieced("%s¦%s¦%L¦%I¦%%¦ ¦a¦%1$s¦%2$s¦%5s¦%-5s¦%d", 3),
    "time_format": pieced(
        """
        YYYY¦YYY¦YY¦Y¦Y,YYY¦IYYY¦IY¦MM¦DD¦DDD¦IDDD¦D¦ID¦HH¦HH12¦HH24¦MI¦SS¦MS¦US¦FF1¦FF3¦FF6¦SSSS¦AM¦pm¦A.M.¦BC¦ad
        Month¦MONTH¦month¦Mon¦MON¦Day¦DAY¦Dy¦dy¦W¦WW¦IW¦Q¦CC¦J¦RM¦rm¦TZ¦tz¦OF¦TZH¦TZM¦FMMonth¦FMDD¦FMHH12¦DDth¦DDTH¦FMDay
        yyyy¦mm¦dd¦hh24¦-¦-¦/¦:¦ ¦ ¦.¦, ¦"T"¦"day "¦YYYY-MM-DD¦HH24:MI:SS
        """
    ),
    "number_format": texts("""
        999¦9999.99¦0000¦FM999.99¦FM990.00¦9,999,999.99¦9G999D99¦S999¦999S¦MI999¦999MI¦999PR¦PL999¦SG999¦L999.9¦$999.99
        .999¦0.9¦FM9¦999th¦RN¦FMRN¦9.99EEEE¦99V99¦FM999,999,990.00¦990%¦"n="999¦B999.9¦9.9.9¦
    """),
    "formatted_number": texts("12¦-12¦1,234.56¦ 12.5¦$1.50¦12-¦<12>¦+7¦0012¦.5¦abc¦¦1234567"),
    "boolean_text": texts("t¦TRUE¦ yes ¦on¦of¦o¦n¦0¦1¦2¦fal¦¦maybe"),
    "number_text": texts("""
        0¦-0¦+5¦ 42 ¦007¦4.7¦.5¦5.¦-.5e1¦1e3¦1E-2¦1e¦1e40¦1e400¦1e-400¦32768¦2147483648¦-9223372036854775808¦999.995
        9223372036854775808¦NaN¦inf¦-Infinity¦1,000¦1 2¦--1¦¦.¦abc
    """),
    "time_text": texts("""
        2024-02-29¦2023-02-29¦2024-2-9¦20240229¦ 2024-01-02 ¦2024/01/02¦01/02/2024¦Jan 2, 2024¦2 January 2024¦2024-13-01
        0000-01-01¦0044-03-15 BC¦10000-01-01¦epoch¦Infinity¦-infinity¦2024-01-02T03:04:05Z¦2024-01-02 03:04¦2024-01-02 +01
        2024-01-02 03:04:05.1234567¦2024-01-02 03:04:05+05:30¦2024-01-02 03:04:05 -0800¦2024-01-02 24:00:00¦2024-01-02 25:00
        2024-07-02 03:04:05 Europe/Berlin¦2024-01-02 03:04:05 PST¦2024-01-02 23:59:60¦2024-01-02 3:04 PM¦20240102T030405
        03:04¦3:04:05 pm¦12:00 AM¦03:04:05+01¦24:00:01¦030405¦allballs¦23:59:59.9999999¦1700000000¦2024¦¦soon
    """),
    "interval_text": texts("""
        1 day¦1.5 days¦1.5 months¦0.5 years¦2 weeks¦1 h 30 min¦1h30m¦90¦1:30¦-1:30:15.5¦1 2:03:04¦1-2¦-1-2 3 4:05:06¦1 day ago
        @ 1 hour¦P1Y2M3DT4H5M6S¦PT1.5H¦P2W¦P0001-02-03T04:05:06¦1 decade¦1 century¦500 ms¦1 us¦1 day 1 day¦- 1 day¦1 DAY, 2 HOURS
        3000000000 days¦100:00:00¦1:61¦day¦¦1 fortnight
    """),
    "uuid_text": texts("""
        a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11¦A0EEBC999C0B4EF8BB6D6BB9BD380A11¦{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}
        a0ee-bc99-9c0b-4ef8-bb6d-6bb9-bd38-0a11¦a0eebc99¦g0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11¦
    """),
    "bytea_text": texts(r"\x01FF¦\x01 ff¦\x0¦\xzz¦abc¦a\\b¦a\001¦a\b¦\400¦é¦"),
    "array_text": texts(
        r'{}¦{1,2}¦ { 1 , 2 } ¦{1,null}¦{"1","NULL"}¦{a b,c}¦{"a\"b"}¦{a\,b}¦{1,}¦{,}¦{1¦1,2¦{1}x¦{""}¦'
    ),
}

# A text, and the pattern that reads it.
FORMATTED_TIMES = [
    pair.split("¦")
    for pair in [
        "2024-02-29¦YYYY-MM-DD",
        "2023-02-29¦YYYY-MM-DD",
        "20240102¦YYYYMMDD",
        "2/1/24¦DD/MM/YY",
        "02 Jan 1970¦DD Mon YYYY",
        "march  5, 2024¦Month DD, YYYY",
        "2024-01-02 15:04:05.12¦YYYY-MM-DD HH24:MI:SS.MS",
        "2024-01-02 03:04 PM¦YYYY-MM-DD HH12:MI AM",
        '2024-01-02T03:04:05.000007¦YYYY-MM-DD"T"HH24:MI:SS.US',
        "2024-01-02 03:04 -05:30¦YYYY-MM-DD HH24:MI TZH:TZM",
        "2024 060¦YYYY DDD",
        "2020-53-7¦IYYY-IW-ID",
        "2024-07¦YYYY-MM",
        "44 BC¦YYYY BC",
        "2460000¦J",
        "Tue 2nd January 2024¦Dy DDth FMMonth YYYY",
    ]
]
SPECIALS["formatted_time"] = Kind("text", [text for text, _ in FORMATTED_TIMES])
SPECIALS["reading_format"] = Kind("text", [pattern for _, pattern in FORMATTED_TIMES])
KINDS = TYPES | SPECIALS
