//! Time zones: their names, and the offset that each has at a given time.

use std::collections::HashMap;
use std::sync::LazyLock;

use chrono::{DateTime, MappedLocalTime, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{OffsetComponents, TZ_VARIANTS, Tz};

use super::calendar::{Civil, HOUR, MINUTE, checked_timestamp, date_of, is_finite, weekday};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::repr::time::{DAY, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    /// So many microseconds east of Greenwich.
    Fixed(i64),
    Region(Tz),
    /// `MSK`, which is three hours east, except in the years when Moscow's standard time was four.
    Moscow,
}

/// By minutes east of Greenwich. Where the world uses one for several zones, it means what it does in PostgreSQL.
const ABBREVIATIONS: &[(i64, &str)] = &[
    (-600, "hst"),
    (-540, "akst"),
    (-480, "pst akdt"),
    (-420, "mst pdt"),
    (-360, "cst mdt"),
    (-300, "est cdt cot pet"),
    (-240, "ast edt bot"),
    (-210, "nst"),
    (-180, "adt brt uyt"),
    (-150, "ndt"),
    (-120, "brst"),
    (0, "utc ut uct gmt z zulu wet"),
    (60, "cet met mez bst wat"),
    (120, "cest mest mesz eet ist sast"),
    (180, "eest eat idt fet"),
    (240, "msd mut"),
    (270, "aft"),
    (300, "pkt uzt mvt"),
    (345, "npt"),
    (360, "bdt btt"),
    (390, "mmt"),
    (420, "ict"),
    (480, "awst hkt myt pht bnt"),
    (540, "jst kst"),
    (570, "acst"),
    (600, "aest pgt"),
    (630, "acdt"),
    (660, "aedt"),
    (720, "nzst nzt fjt"),
    (780, "nzdt"),
];

/// In lower case. An abbreviation hides a region of the same name, so `CET` has no summer time.
static NAMES: LazyLock<HashMap<String, Zone>> = LazyLock::new(|| {
    let mut names: HashMap<_, _> = TZ_VARIANTS.iter().map(|&tz| (tz.name().to_lowercase(), Zone::Region(tz))).collect();
    for (minutes, words) in ABBREVIATIONS {
        names.extend(words.split(' ').map(|word| (word.to_owned(), Zone::Fixed(minutes * MINUTE))));
    }
    // The meaning of these has changed over the years.
    names.insert("msk".to_owned(), Zone::Moscow);
    names.insert("sgt".to_owned(), Zone::Region(Tz::Asia__Singapore));
    names.insert("art".to_owned(), Zone::Region(Tz::America__Argentina__Buenos_Aires));
    names
});

/// chrono-tz lists changes of the clocks up to 2099. In these last years, every zone follows only its lasting rule.
const REGULAR_YEARS: std::ops::Range<i64> = 2088..2099;
/// The start of 2099.
const END_OF_TABLES: i64 = 47_117 * DAY;
/// In 1695, before any zone's first change.
const START_OF_TABLES: i64 = -100_000 * DAY;

/// A time within chrono-tz's tables at which every zone has the same offset as at this one.
fn in_tables(timestamp: i64) -> NaiveDateTime {
    let mut timestamp = timestamp.max(START_OF_TABLES);
    if timestamp >= END_OF_TABLES {
        // Lasting rules name a weekday in a month after February, so any year will do whose March starts on the same.
        let march = |year| date_of(year, 3, 1).unwrap_or_default();
        let own = march(Civil::of(timestamp / DAY).year());
        let twin = REGULAR_YEARS.map(march).find(|&twin| weekday(twin) == weekday(own)).unwrap_or(own);
        timestamp -= (own - twin) * DAY;
    }
    DateTime::from_timestamp_micros(timestamp).unwrap_or_default().naive_utc()
}

/// `5`, `-05:30` or `+05:30:15`, as microseconds.
fn signed_clock(text: &str) -> Option<i64> {
    let mut numbers = text.strip_prefix(['+', '-']).unwrap_or(text).split(':');
    let mut micros = 0;
    for ((unit, limit), digits) in [(HOUR, 168), (MINUTE, 60), (SECOND, 60)].into_iter().zip(numbers.by_ref()) {
        let number = digits.parse::<u8>().ok().filter(|number| *number < limit && !digits.starts_with('+'))?;
        micros += unit * i64::from(number);
    }
    numbers.next().is_none().then_some(if text.starts_with('-') { -micros } else { micros })
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// A region or an abbreviation, in any case, or an offset as POSIX writes it: `UTC+3` and `+3` are *west*.
    pub fn named(name: &str) -> Result<Self> {
        if let Some(zone) = NAMES.get(&name.to_ascii_lowercase()) {
            return Ok(*zone);
        }
        let offset = match name.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
            Some((_, offset)) => offset,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        signed_clock(offset).map(|west| Self::Fixed(-west)).ok_or_else(|| {
            Error::new(format!("the time zone '{}' is not known", shorten(name, 40)))
                .help("name a region, such as 'Europe/Paris'")
                .of(SqlState::BadSetting)
        })
    }

    /// An offset as ISO 8601 writes it, with east positive: `+02`, `-0530`, `+05:30`.
    pub fn of_offset(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(['+', '-'])?;
        let east = match digits.len() {
            3 | 4 if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                let (hours, minutes) = text.split_at(text.len() - 2);
                signed_clock(&format!("{hours}:{minutes}"))?
            }
            _ => signed_clock(text)?,
        };
        (east.abs() < 16 * HOUR).then_some(Self::Fixed(east))
    }

    fn region(self) -> Tz {
        if let Self::Region(tz) = self { tz } else { Tz::Europe__Moscow }
    }

    fn offset(self, offset: chrono_tz::TzOffset) -> i64 {
        match self {
            Self::Moscow => (offset.base_utc_offset().num_seconds() * SECOND).max(3 * HOUR),
            _ => i64::from(offset.fix().local_minus_utc()) * SECOND,
        }
    }

    /// What the zone's clocks show at an instant.
    pub fn to_local(self, instant: i64) -> Result<i64> {
        let east = match self {
            _ if !is_finite(instant) => return Ok(instant),
            Self::Fixed(east) => east,
            _ => self.offset(self.region().offset_from_utc_datetime(&in_tables(instant))),
        };
        checked_timestamp(i128::from(instant) + i128::from(east))
    }

    /// When the zone's clocks show a time. Where a change of the clocks leaves two readings, it is the later.
    pub fn to_instant(self, local: i64) -> Result<i64> {
        let east = match self {
            _ if !is_finite(local) => return Ok(local),
            Self::Fixed(east) => east,
            _ => {
                let tz = self.region();
                let local = in_tables(local);
                self.offset(match tz.offset_from_local_datetime(&local) {
                    MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(_, offset) => offset,
                    MappedLocalTime::None => tz.offset_from_utc_datetime(&(local - TimeDelta::days(1))),
                })
            }
        };
        checked_timestamp(i128::from(local) - i128::from(east))
    }
}
