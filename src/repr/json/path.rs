//! SQL's paths into JSON, as far as they name places: `$.items[0].sku`, `$.items[*]`, `strict $."a b".*`.

use std::sync::LazyLock;

use regex::Regex;

use super::scan::{self, Kind};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;

enum Step {
    Key(String),
    AllKeys,
    Index(i64),
    /// So many before the last.
    FromLast(i64),
    AllElements,
}

pub struct Path {
    /// Otherwise what is missing is passed over, and arrays are wrapped and unwrapped to fit.
    is_strict: bool,
    steps: Vec<Step>,
}

static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#""(?:[^"\\]|\\.)*""#;
    let dotted = format!(r"\.\s*(?:(?<word>\w+)|(?<quoted>{string})|(?<keys>\*))");
    let index = r"(?<index>[0-9]{1,18})|last\s*(?:-\s*(?<back>[0-9]{1,18}))?";
    let bracketed = format!(r"\[\s*(?:{index}|(?<elements>\*)|'(?<single>[^']*)'|(?<double>{string}))\s*\]");
    Regex::new(&format!(r"^\s*(?:{dotted}|{bracketed})")).expect("the pattern is valid")
});

impl Path {
    pub fn parse(written: &str) -> Result<Self> {
        let refusal = || {
            Error::unsupported(format!("the JSON path '{}'", shorten(written, 40)))
                .help("a path is $ followed by .key, .\"key\", .*, [0], [last] and [*]; it has no filters or methods")
        };
        let (mode, mut rest) = written.trim().split_once('$').ok_or_else(refusal)?;
        let is_strict = match mode.trim() {
            "" | "lax" => false,
            "strict" => true,
            _ => return Err(refusal()),
        };
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let found = STEP.captures(rest).ok_or_else(refusal)?;
            let part = |name| found.name(name).map(|part| part.as_str());
            let number = |name| part(name).and_then(|digits| digits.parse().ok());
            steps.push(match (part("word").or(part("single")), part("quoted").or(part("double"))) {
                (Some(key), _) => Step::Key(key.to_owned()),
                (_, Some(string)) => Step::Key(scan::unquoted(string)?.into_owned()),
                _ if part("keys").is_some() => Step::AllKeys,
                _ if part("elements").is_some() => Step::AllElements,
                _ => number("index").map_or(Step::FromLast(number("back").unwrap_or(0)), Step::Index),
            });
            rest = &rest[found[0].len()..];
        }
        Ok(Self { is_strict, steps })
    }

    /// The values that it names in a valid text.
    pub fn find<'a>(&self, text: &'a str) -> Result<Vec<&'a str>> {
        let mut values = vec![text.trim_ascii()];
        for step in &self.steps {
            let mut next = Vec::new();
            for value in values {
                if !self.take(step, value, &mut next)? && self.is_strict {
                    let error = Error::new(format!("a strict JSON path finds nothing in {}", shorten(value, 40)));
                    return Err(error.of(SqlState::BadData));
                }
            }
            values = next;
        }
        Ok(values)
    }

    /// Tells whether the value has what the step asks for.
    fn take<'a>(&self, step: &Step, value: &'a str, found: &mut Vec<&'a str>) -> Result<bool> {
        let (kind, is_of_keys) = (Kind::of(value), matches!(step, Step::Key(_) | Step::AllKeys));
        if self.is_strict && kind != if is_of_keys { Kind::Object } else { Kind::Array } {
            return Ok(false);
        }
        let items = if kind == Kind::Array { scan::elements(value)? } else { vec![value] };
        let objects = items.iter().filter(|item| Kind::of(item) == Kind::Object);
        let at = |index: i64| usize::try_from(index).ok().and_then(|at| items.get(at));
        let before = found.len();
        match step {
            Step::Key(key) => {
                objects.into_iter().try_for_each(|object| scan::member(object, key).map(|own| found.extend(own)))?
            }
            Step::AllKeys => {
                for object in objects {
                    found.extend(scan::members(object)?.into_iter().map(|(_, value)| value));
                }
            }
            Step::Index(index) => found.extend(at(*index)),
            Step::FromLast(back) => found.extend(at(items.len() as i64 - 1 - back)),
            Step::AllElements => found.extend(&items),
        }
        Ok(found.len() > before || matches!(step, Step::AllKeys | Step::AllElements))
    }
}
