"""Every operator, cast and function that is generated.

A form is written `pattern -> kind`, with the kind of each operand in braces. `T` stands for each of several kinds in
turn, and `{a|b}` for either kind. `«x¦y»` makes one form for each word. A form whose
kind is `none` is never an operand.
"""

import itertools
import math
import re
from dataclasses import dataclass

from .kinds import ELEMENTS, FORMATTED_TIMES, SCALARS, TYPES

OPERAND = re.compile(r"\{([\w|\[\]]+)\}")
CHOICE = re.compile(r"«(.*?)»")


@dataclass(frozen=True)
class Form:
    # The text around the operands.
    pieces: tuple[str, ...]
    # The kinds that each operand may have.
    operands: tuple[tuple[str, ...], ...]
    result: str
    weight: float
    is_aggregate: bool

    @property
    def name(self):
        return "_".join(self.pieces)


def variants(line):
    parts = CHOICE.split(line)
    return map("".join, itertools.product(*(part.split("¦") if at % 2 else [part] for at, part in enumerate(parts))))


def forms(lines, kinds=("",), is_aggregate=False):
    """A line with many variants is drawn more often than one with few, but not in proportion."""
    for line in lines.strip().splitlines():
        written = [re.sub(r"\bT\b(?=[\[}|]|$)", kind, it) for it in variants(line.strip()) for kind in kinds]
        for form in written:
            pattern, result = form.rsplit(" -> ", 1)
            parts = OPERAND.split(pattern)
            operands = tuple(tuple(part.split("|")) for part in parts[1::2])
            yield Form(tuple(parts[::2]), operands, result, 1 / math.sqrt(len(written)), is_aggregate)


INTEGERS = ["smallint", "integer", "bigint"]
DECIMALS = ["decimal5", "decimal10", "decimal18", "decimal38", "numeric"]
NUMBERS = [*INTEGERS, *DECIMALS, "real", "double"]
MOMENTS = ["date", "timestamp", "timestamptz"]
NUMBER, MOMENT, SCALAR, ANY = ("{" + "|".join(kinds) + "}" for kinds in (NUMBERS, MOMENTS, SCALARS, TYPES))
COMPARED = "«=¦<>¦!=¦<¦<=¦>¦>=¦IS DISTINCT FROM¦IS NOT DISTINCT FROM»"
FIELDS = (
    "«microseconds¦milliseconds¦second¦minute¦hour¦day¦dow¦isodow¦doy¦week¦month¦quarter¦year¦isoyear¦decade¦century"
    "¦millennium¦epoch¦julian¦timezone¦timezone_hour¦timezone_minute»"
)


def casts():
    def to(source, target):
        return f"«CAST({{{source}}} AS {TYPES[target].sql})¦{{{source}}}::{TYPES[target].sql}» -> {target}"

    families = [NUMBERS, [*MOMENTS, "time", "interval"], ["boolean", "integer"], ["text", "varchar"]]
    families.append([f"{name}[]" for name in NUMBERS if name in ELEMENTS])
    for family in families:
        for target in family:
            yield from forms(to("T", target), family)
    readers = {
        "boolean_text": ["boolean"],
        "number_text": NUMBERS,
        "time_text": [*MOMENTS, "time"],
        "interval_text": ["interval"],
        "uuid_text": ["uuid"],
        "bytea_text": ["bytea"],
        "array_text": ["integer[]", "text[]", "numeric[]"],
    }
    for source, targets in readers.items():
        for target in targets:
            yield from forms(to(source, target))
    for target, kind in TYPES.items():
        line = f"CAST(CAST({{{target}}} AS text) AS {kind.sql}) -> {target}\nCAST({ANY} AS {kind.sql}) -> none"
        yield from (Form(it.pieces, it.operands, it.result, 0.3, False) for it in forms(line))
    yield from forms("CAST({T} AS «text¦text¦varchar¦varchar(3)») -> text", TYPES)
    yield from forms("""
        CAST({text} AS char(3)) -> none
        CAST({timestamp|timestamptz|time_text} AS «timestamp¦timestamptz»(«0¦3»)) -> none
        CAST({time} AS time(«0¦2»)) -> time
        CAST({interval} AS interval«(0)¦(3)¦ year¦ month¦ day¦ hour¦ minute¦ day to second») -> interval
        CAST({numeric|double} AS «numeric(4)¦numeric(3,3)¦float¦float(10)¦float4¦int8¦int2») -> none
    """)


def logic():
    yield from forms("""
        {boolean} «AND¦OR» {boolean} -> boolean
        NOT {boolean} -> boolean
        {boolean} IS «¦NOT »«TRUE¦FALSE¦UNKNOWN» -> boolean
    """)
    yield from forms(
        f"""
        {{T}} {COMPARED} {{T}} -> boolean
        {{T}} IS «¦NOT »NULL -> boolean
        {{T}} «¦NOT »BETWEEN «¦¦SYMMETRIC »{{T}} AND {{T}} -> boolean
        {{T}} «¦NOT »IN ({{T}}«¦, {{T}}¦, {{T}}, {{T}}, {{T}}, {{T}}») -> boolean
        CASE WHEN {{boolean}} THEN {{T}}«¦ ELSE {{T}}¦ WHEN {{boolean}} THEN {{T}} ELSE {{T}}» END -> T
        CASE {{T}} WHEN {{T}} THEN {{integer}} WHEN {{T}} THEN {{integer}} END -> integer
        «coalesce¦greatest¦least»({{T}}, {{T}}«¦, {{T}}») -> T
        nullif({{T}}, {{T}}) -> T
        """,
        TYPES,
    )
    for mixed in NUMBER, MOMENT:
        yield from forms(f"""
            {mixed} {COMPARED} {mixed} -> boolean
            {mixed} IN ({mixed}, {mixed}) -> boolean
            {mixed} BETWEEN {mixed} AND {mixed} -> boolean
            «coalesce¦greatest¦least¦nullif»({mixed}, {mixed}) -> none
            CASE WHEN {{boolean}} THEN {mixed} ELSE {mixed} END -> none
            ARRAY[{mixed}, {mixed}] -> none
        """)
    yield from forms(f"num_«nulls¦nonnulls»({ANY}, {ANY}) -> integer")


def precedence():
    yield from forms("""
        {integer} «+¦-¦*¦/¦%¦&¦|¦#» {integer} «+¦-¦*¦/¦%¦&¦|¦#» {integer} -> integer
        {integer} «<<¦>>» {count} «+¦*¦&» {count} -> integer
        «- ¦»{count} ^ {position} «^¦*¦+» {position} -> double
        - {integer}::«text¦bigint» -> none
        ~ {integer} «+¦&» {integer} -> integer
        {text} || {integer} «+¦*» {integer} -> text
        {text} || {text} «=¦LIKE¦~» {text} || {letters} -> none
        «NOT ¦»{boolean} «AND¦OR¦=» {boolean} «AND¦OR» {boolean} -> boolean
        «NOT ¦»{integer} «=¦<» {integer} IS «NULL¦TRUE¦NOT FALSE» -> boolean
        {integer} IS DISTINCT FROM {integer} «AND¦OR» {boolean} -> boolean
        {integer} BETWEEN {integer} AND {integer} «AND¦=» {boolean} -> boolean
        {boolean} = {integer} «IN (1, 2)¦BETWEEN 1 AND 2» -> boolean
        {timestamp} «+¦-» {interval} * {count} -> timestamp
        {timestamp} AT TIME ZONE {zone} + {interval} -> timestamptz
    """)


def rows():
    """A row is sent as JSON, so it is seen through comparisons and casts to text."""
    yield from forms(
        f"""
        «ROW¦»({{T}}, {{position}}) {COMPARED} «ROW¦»({{T}}, {{position}}) -> boolean
        ({{position}}, {{T}}) «¦NOT »IN (({{position}}, {{T}}), ({{position}}, {{T}})) -> boolean
        ROW({{T}}, {SCALAR}) IS «¦NOT »NULL -> boolean
        CAST(ROW({{T}}, {ANY}) AS text) -> text
        """,
        SCALARS,
    )


def arrays():
    yield from forms(
        """
        ARRAY[{T}«¦, {T}¦, {T}, {T}»] -> T[]
        {T[]}[{position}] -> T
        {T[]}[«{position}:{position}¦:{position}¦{position}:»] -> T[]
        {T} «=¦<>¦<¦>=» «ANY¦ALL» ({T[]}) -> boolean
        {T[]} «@>¦<@¦&&» {T[]} -> boolean
        «{T[]} || {T[]}¦{T[]} || {T}¦{T} || {T[]}» -> T[]
        «array_append¦array_remove»({T[]}, {T}) -> T[]
        array_prepend({T}, {T[]}) -> T[]
        array_cat({T[]}, {T[]}) -> T[]
        array_replace({T[]}, {T}, {T}) -> T[]
        array_position({T[]}, {T}«¦, {position}») -> integer
        array_positions({T[]}, {T}) -> integer[]
        «array_length¦array_lower¦array_upper»({T[]}, {position}) -> integer
        «cardinality¦array_ndims»({T[]}) -> integer
        array_dims({T[]}) -> text
        array_to_string({T[]}, {letters}«¦, {letters}») -> text
        trim_array({T[]}, {position}) -> T[]
        """,
        ELEMENTS,
    )


def mathematics():
    yield from forms(
        """
        {T} «+¦-¦*¦/¦%» {T} -> T
        «-¦+¦@» {T} -> T
        abs({T}) -> T
        """,
        NUMBERS,
    )
    yield from forms(
        """
        {T} «&¦|¦#» {T} -> T
        ~ {T} -> T
        {T} «<<¦>>» {count|integer} -> T
        «mod¦gcd¦lcm»({T}, {T}) -> T
        to_hex({T}) -> text
        """,
        INTEGERS,
    )
    yield from forms(
        """
        «ceil¦ceiling¦floor¦round¦trunc¦sign¦sqrt¦exp¦ln¦log¦log10»({T}) -> T
        «{T} ^ {T}¦power({T}, {T})¦pow({T}, {count})» -> T
        width_bucket({T}, {T}, {T}, {count}) -> integer
        """,
        ["numeric", "double"],
    )
    yield from forms(f"""
        {NUMBER} «+¦-¦*¦/¦%¦^» {NUMBER} -> none
        {{numeric}} «+¦-¦*¦/¦%» {{numeric}} -> numeric
        «ceil¦floor¦round¦trunc¦sign¦sqrt¦ln¦exp»({NUMBER}) -> none
        «round¦trunc»({{numeric}}, {{count}}) -> numeric
        «mod¦div¦gcd¦lcm¦log»({{numeric}}, {{numeric}}) -> numeric
        «scale¦min_scale»({{numeric}}) -> integer
        trim_scale({{numeric}}) -> numeric
        factorial({{count}}) -> numeric
        «|/¦||/» {{double}} -> double
        «cbrt¦degrees¦radians¦sin¦cos¦tan¦cot¦asin¦acos¦atan¦sinh¦cosh¦tanh¦asinh¦acosh¦atanh»({{double}}) -> double
        «sind¦cosd¦tand¦cotd¦asind¦acosd¦atand»({{double}}) -> double
        «atan2¦atan2d»({{double}}, {{double}}) -> double
        pi() -> double
        to_char({NUMBER}, {{number_format}}) -> text
        to_char({{decimal5|count}}, {{number_format}}) -> text
        to_number({{formatted_number}}, {{number_format}}) -> numeric
    """)


def text():
    yield from forms(f"""
        {{text}} || {{text}} -> text
        «{{text}} || {SCALAR}¦{SCALAR} || {{text}}» -> text
        «concat({ANY}, {ANY})¦concat_ws({{letters}}, {ANY}, {ANY})» -> text
        format({{format}}, {ANY}, {ANY}) -> text
        «quote_literal¦quote_nullable»({SCALAR}) -> text
    """)
    yield from forms("""
        {text} «¦NOT »«LIKE¦ILIKE» {like}«¦¦ ESCAPE '!'¦ ESCAPE ''» -> boolean
        {text} «~~¦~~*¦!~~¦!~~*» {like} -> boolean
        {text} «LIKE¦NOT ILIKE» «ANY¦ALL» (ARRAY[{like}, {like}]) -> boolean
        {text} «¦NOT »SIMILAR TO {similar} -> boolean
        like_escape({like}, {letters}) -> none
        {text} ~ similar_to_escape({similar}) -> boolean
        {text} «~¦~*¦!~¦!~*» {regex} -> boolean
        «{text} ^@ {letters}¦starts_with({text}, {letters})» -> boolean
        «length¦char_length¦character_length¦octet_length¦bit_length¦ascii»({text}) -> integer
        «lower¦upper¦initcap¦reverse¦md5¦quote_ident¦trim¦btrim¦ltrim¦rtrim»({text}) -> text
        «btrim¦ltrim¦rtrim»({text}, {letters}) -> text
        trim(«BOTH¦LEADING¦TRAILING» «{letters} ¦»FROM {text}) -> text
        «left¦right¦substr¦substring»({text}, {count|count|integer}) -> text
        «substr¦substring»({text}, {count|integer}, {count|integer}) -> text
        substring({text} «FROM {count}¦FOR {count}¦FROM {count} FOR {count}¦FROM {regex}») -> text
        overlay({text} PLACING {text} FROM {count}«¦ FOR {count}») -> text
        «position({letters} IN {text})¦strpos({text}, {letters})» -> integer
        «lpad¦rpad»({text}, {count}«¦, {letters}») -> text
        repeat({text}, {count}) -> text
        «replace¦translate»({text}, {letters}, {text}) -> text
        split_part({text}, {letters}, {position}) -> text
        string_to_array({text}, {letters}«¦, {letters}») -> text[]
        chr({code}) -> text
        regexp_like({text}, {regex}«¦, {flags}») -> boolean
        regexp_count({text}, {regex}«¦, {position}¦, {position}, {flags}») -> integer
        regexp_instr({text}, {regex}«¦, {position}¦, {position}, {position}¦, 1, 1, {position}, {flags}, {position}») -> integer
        regexp_substr({text}, {regex}«¦, {position}¦, {position}, {position}¦, 1, 1, {flags}, {position}») -> text
        regexp_replace({text}, {regex}, {replacement}«¦, {flags}¦, {position}¦, {position}, {position}») -> text
        «regexp_match¦regexp_split_to_array»({text}, {regex}«¦, {flags}») -> text[]
    """)


def binary():
    yield from forms("""
        {bytea} || {bytea} -> bytea
        «length¦octet_length¦bit_length»({bytea}) -> integer
        «sha224¦sha256¦sha384¦sha512»({bytea}) -> bytea
        md5({bytea}) -> text
        «substr¦substring»({bytea}, {count}«¦, {count}») -> bytea
        overlay({bytea} PLACING {bytea} FROM {position}«¦ FOR {position}») -> bytea
        position({bytea} IN {bytea}) -> integer
        «btrim¦ltrim¦rtrim»({bytea}, {bytea}) -> bytea
        «get_byte¦get_bit»({bytea}, {count}) -> integer
        set_byte({bytea}, {position}, {position|integer}) -> bytea
        encode({bytea}, {encoding}) -> text
        decode({encoded}, {encoding}) -> bytea
        convert_to({text}, {charset}) -> bytea
        convert_from({bytea}, {charset}) -> none
    """)


def times():
    yield from forms(
        """
        «{T} + {interval}¦{interval} + {T}¦{T} - {interval}» -> T
        {T} - {T} -> interval
        """,
        ["time", "timestamp", "timestamptz", "interval"],
    )
    yield from forms(
        f"""
        extract({FIELDS} FROM {{T}}) -> numeric
        date_part({{unit}}, {{T}}) -> double
        to_char({{T}}, {{time_format}}) -> text
        """,
        [*MOMENTS, "time", "interval"],
    )
    yield from forms("date_trunc({unit}, {T}) -> T", ["timestamp", "timestamptz", "interval"])
    yield from forms("date_bin({interval}, {T}, {T}) -> T", ["timestamp", "timestamptz"])
    yield from forms(f"""
        «{{date}} + {{integer}}¦{{integer}} + {{date}}¦{{date}} - {{integer}}» -> date
        {{date}} - {{date}} -> integer
        «{{date}} + {{interval}}¦{{date}} - {{interval}}¦{{date}} + {{time}}¦{{time}} + {{date}}» -> timestamp
        «{MOMENT} - {MOMENT}¦age({MOMENT}, {MOMENT})» -> none
        age({{timestamp}}, {{timestamp}}) -> interval
        «{{interval}} * {NUMBER}¦{NUMBER} * {{interval}}¦{{interval}} / {NUMBER}¦- {{interval}}» -> interval
        «justify_days¦justify_hours¦justify_interval»({{interval}}) -> interval
        isfinite({{date|timestamp|timestamptz|interval}}) -> boolean
        date({MOMENT}) -> date
        date_trunc({{unit}}, «{{date}}¦{{timestamptz}}, {{zone}}») -> timestamptz
        «{{timestamp}} AT TIME ZONE {{zone}}¦timezone({{zone}}, {{timestamp}})» -> timestamptz
        «{{timestamptz}} AT TIME ZONE {{zone}}¦timezone({{zone}}, {{timestamptz}})» -> timestamp
        ({MOMENT}, {MOMENT}) OVERLAPS ({MOMENT}, {{timestamp|interval}}) -> boolean
        overlaps({{time}}, {{time}}, {{time}}, {{time}}) -> boolean
        make_date({{year}}, {{month}}, {{day}}) -> date
        make_time({{hour}}, {{day}}, {{second}}) -> time
        make_timestamp({{year}}, {{month}}, {{day}}, {{hour}}, {{day}}, {{second}}) -> timestamp
        make_timestamptz({{year}}, {{month}}, {{day}}, {{hour}}, {{day}}, {{second}}«¦, {{zone}}») -> timestamptz
        make_interval({{count}}, {{count}}«¦, {{count}}, {{count}}, {{count}}, {{count}}, {{second}}») -> interval
        make_interval(«days¦hours¦weeks» => {{integer}}) -> interval
        to_timestamp({{double}}) -> timestamptz
        to_timestamp({{formatted_time}}, {{reading_format}}) -> timestamptz
        to_date({{formatted_time}}, {{reading_format}}) -> date
        INTERVAL '«1¦-2.5¦1 2¦1:30¦1-6»' «YEAR¦MONTH¦DAY¦HOUR¦MINUTE¦SECOND¦YEAR TO MONTH¦DAY TO HOUR¦MINUTE TO SECOND» -> interval
    """)
    pairs = "¦".join(f"'{text}', '{pattern}'" for text, pattern in FORMATTED_TIMES)
    yield from forms(f"«to_date¦to_timestamp»(«{pairs}») -> none")


def aggregates():
    lines = f"""
        «sum¦avg»(«¦DISTINCT »{NUMBER}) -> none
        «sum¦avg»({{interval}}) -> none
        «stddev¦stddev_samp¦stddev_pop¦variance¦var_samp¦var_pop»({{smallint|decimal5}}) -> none
        «min¦max»({{{"|".join([*NUMBERS, *MOMENTS, "text", "time", "interval"])}}}) -> none
        count(«¦DISTINCT »{ANY}) -> none
        «bool_and¦bool_or¦every»({{boolean}}) -> none
    """
    yield from forms(lines, is_aggregate=True)


FAMILIES = [casts, logic, precedence, rows, arrays, mathematics, text, binary, times, aggregates]
FORMS = [form for family in FAMILIES for form in family()]
FUNCTIONS = {name for form in FORMS for name in re.findall(r"(\w+)\(", " ".join(form.pieces))}
