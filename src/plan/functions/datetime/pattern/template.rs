//! PostgreSQL's patterns, split into fields and the characters between them.

pub const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    /// With the spellings of its two values.
    Era([&'static str; 2]),
    Meridiem([&'static str; 2]),
    Century,
    /// With so many of its last digits.
    Year(usize),
    YearWithComma,
    IsoYear(usize),
    Quarter,
    Month,
    MonthName,
    ShortMonthName,
    RomanMonth,
    WeekOfYear,
    WeekOfMonth,
    IsoWeek,
    DayOfYear,
    IsoDayOfYear,
    Day,
    Weekday,
    IsoWeekday,
    DayName,
    ShortDayName,
    Julian,
    Hour24,
    Hour12,
    Minute,
    Second,
    SecondOfDay,
    /// With so many digits. `FF3` rounds further digits that it reads, and `MS` does not expect any.
    Fraction {
        digits: usize,
        rounds: bool,
    },
    ZoneName,
    Offset,
    OffsetHours,
    OffsetMinutes,
    /// `FX`: from here on, a text must have its spaces just where the pattern does.
    Exact,
}

const fn fraction(digits: usize, rounds: bool) -> Key {
    Key::Fraction { digits, rounds }
}

/// No spelling comes after one that it starts with.
#[rustfmt::skip]
const KEYS: &[(&str, Key)] = &[
    ("A.D.", Key::Era(["A.D.", "B.C."])), ("B.C.", Key::Era(["A.D.", "B.C."])),
    ("AD", Key::Era(["AD", "BC"])), ("BC", Key::Era(["AD", "BC"])),
    ("A.M.", Key::Meridiem(["A.M.", "P.M."])), ("P.M.", Key::Meridiem(["A.M.", "P.M."])),
    ("AM", Key::Meridiem(["AM", "PM"])), ("PM", Key::Meridiem(["AM", "PM"])),
    ("CC", Key::Century), ("Y,YYY", Key::YearWithComma),
    ("YYYY", Key::Year(4)), ("YYY", Key::Year(3)), ("YY", Key::Year(2)), ("Y", Key::Year(1)),
    ("IDDD", Key::IsoDayOfYear), ("ID", Key::IsoWeekday), ("IW", Key::IsoWeek),
    ("IYYY", Key::IsoYear(4)), ("IYY", Key::IsoYear(3)), ("IY", Key::IsoYear(2)), ("I", Key::IsoYear(1)),
    ("Q", Key::Quarter), ("MM", Key::Month), ("MONTH", Key::MonthName), ("MON", Key::ShortMonthName),
    ("RM", Key::RomanMonth), ("WW", Key::WeekOfYear), ("W", Key::WeekOfMonth), ("J", Key::Julian),
    ("DAY", Key::DayName), ("DY", Key::ShortDayName), ("DDD", Key::DayOfYear), ("DD", Key::Day), ("D", Key::Weekday),
    ("HH24", Key::Hour24), ("HH12", Key::Hour12), ("HH", Key::Hour12), ("MI", Key::Minute),
    ("SSSSS", Key::SecondOfDay), ("SSSS", Key::SecondOfDay), ("SS", Key::Second),
    ("MS", fraction(3, false)), ("US", fraction(6, false)),
    ("FF1", fraction(1, true)), ("FF2", fraction(2, true)), ("FF3", fraction(3, true)),
    ("FF4", fraction(4, true)), ("FF5", fraction(5, true)), ("FF6", fraction(6, true)),
    ("TZH", Key::OffsetHours), ("TZM", Key::OffsetMinutes), ("TZ", Key::ZoneName), ("OF", Key::Offset),
    ("FX", Key::Exact),
];

impl Key {
    fn is_name(self) -> bool {
        matches!(self, Self::MonthName | Self::ShortMonthName | Self::DayName | Self::ShortDayName)
    }

    pub fn starts_with_digit(self) -> bool {
        use Key::{Era, Exact, Meridiem, Offset, OffsetHours, RomanMonth, ZoneName};
        !self.is_name() && !matches!(self, Era(_) | Meridiem(_) | RomanMonth | ZoneName | Offset | OffsetHours | Exact)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Upper,
    Lower,
    Capitalised,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub key: Key,
    /// As the pattern spells it, in upper case.
    pub name: &'static str,
    pub case: Case,
    /// `FM` before it.
    pub is_unpadded: bool,
    /// `TM` before it. The language is always English, but names are not padded.
    pub is_translated: bool,
    /// `TH` or `th` after it.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
pub enum Node {
    Field(Field),
    /// A space or punctuation, outside quotes.
    Separator(char),
    Quoted(char),
    Other(char),
}

pub fn is_separator(c: char) -> bool {
    c.is_ascii_whitespace() || c.is_ascii_punctuation()
}

pub struct Template(pub Vec<Node>);

/// Takes a word, which is given in upper case, from the start of a text. Mixed cases spell nothing.
fn take(rest: &mut &str, word: &str, may_be_capitalised: bool) -> Option<Case> {
    let (start, after) = rest.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word))?;
    let has_upper = |text: &str| text.bytes().any(|byte| byte.is_ascii_uppercase());
    let case = match start {
        _ if start == word => Case::Upper,
        _ if !has_upper(start) => Case::Lower,
        _ if may_be_capitalised && !has_upper(&start[1..]) => Case::Capitalised,
        _ => return None,
    };
    *rest = after;
    Some(case)
}

fn take_field(rest: &mut &str) -> Option<Field> {
    let is_unpadded = take(rest, "FM", false).is_some();
    let is_translated = !is_unpadded && take(rest, "TM", false).is_some();
    let (name, key, case) = KEYS.iter().find_map(|&(name, key)| Some((name, key, take(rest, name, key.is_name())?)))?;
    let ordinal = take(rest, "TH", false);
    if ordinal.is_none() {
        // Oracle's suffix for a number that is spelled out, which PostgreSQL ignores.
        *rest = rest.strip_prefix("SP").unwrap_or(rest);
    }
    Some(Field { key, name, case, is_unpadded, is_translated, ordinal })
}

impl Template {
    pub fn new(mut rest: &str) -> Self {
        let mut nodes = Vec::new();
        while !rest.is_empty() {
            if let Some(field) = take_field(&mut rest) {
                nodes.push(Node::Field(field));
                continue;
            }
            let mut chars = rest.chars();
            match chars.next() {
                Some('"') => {
                    while let Some(c) = chars.next().filter(|c| *c != '"') {
                        nodes.push(Node::Quoted(if c == '\\' { chars.next().unwrap_or(c) } else { c }));
                    }
                }
                Some('\\') if chars.as_str().starts_with('"') => nodes.extend(chars.next().map(Node::Separator)),
                next => nodes.extend(next.map(|c| if is_separator(c) { Node::Separator(c) } else { Node::Other(c) })),
            }
            rest = chars.as_str();
        }
        Self(nodes)
    }

    /// Whether it has letters that are no field and are not quoted, as a pattern in another language would.
    pub fn has_stray_letters(&self) -> bool {
        self.0.iter().any(|node| matches!(node, Node::Other(c) if c.is_ascii_alphabetic()))
    }
}
