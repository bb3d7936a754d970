//! What it costs to compile a regular expression or a LIKE pattern and to match text with it, judged from its text.

/// Steps to compile the simplest.
const BASE_STEPS: u64 = 30_000;
/// The regex crate refuses a program of more than 10 MB, which it finds out in about this long.
const MAX_COMPILE_STEPS: u64 = 100_000_000;
const CHARACTER_STEPS: u64 = 300;
/// A class such as `\w` has hundreds of ranges of Unicode.
const WIDE_CLASS_STEPS: u64 = 300_000;
const CLASS_STEPS: u64 = 20_000;
/// Few texts keep more than this share of a pattern's positions in play at once.
const POSITIONS_PER_STEP: u64 = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct PatternCost {
    pub compile_steps: u64,
    pub steps_per_byte: u64,
}

/// Part of an expression, with its counted repetitions written out.
#[derive(Clone, Copy, Default)]
struct Part {
    positions: u64,
    steps: u64,
}

impl Part {
    fn add(&mut self, other: Self, times: u64) {
        self.positions = self.positions.saturating_add(other.positions.saturating_mul(times));
        self.steps = self.steps.saturating_add(other.steps.saturating_mul(times));
    }

    fn cost(self) -> PatternCost {
        PatternCost {
            compile_steps: BASE_STEPS + self.steps.min(MAX_COMPILE_STEPS),
            steps_per_byte: 1 + self.positions.min(MAX_COMPILE_STEPS / CHARACTER_STEPS) / POSITIONS_PER_STEP,
        }
    }
}

/// Any text has a cost, also one that is no regular expression.
pub(super) fn regex_cost(pattern: &str) -> PatternCost {
    let mut characters = pattern.chars();
    let mut enclosing: Vec<Part> = Vec::new();
    let mut group = Part::default();
    let mut last = Part::default();
    let escaped = |letter: Option<char>| match letter {
        Some('w' | 'W' | 'p' | 'P') => WIDE_CLASS_STEPS,
        Some('d' | 'D' | 's' | 'S') => CLASS_STEPS,
        _ => CHARACTER_STEPS,
    };
    while let Some(character) = characters.next() {
        last = match character {
            '(' => {
                enclosing.push(std::mem::take(&mut group));
                continue;
            }
            ')' => std::mem::replace(&mut group, enclosing.pop().unwrap_or_default()),
            '{' if characters.as_str().trim_start().starts_with(|next: char| next.is_ascii_digit()) => {
                let counts: String = characters.by_ref().take_while(|&next| next != '}').collect();
                let most = counts.split(',').filter_map(|count| count.trim().parse::<u64>().ok()).max().unwrap_or(1);
                let once = last;
                group.add(once, most.saturating_sub(1));
                last.add(once, most.saturating_sub(1));
                continue;
            }
            '[' => {
                let mut steps = CHARACTER_STEPS;
                while let Some(member) = characters.next().filter(|&member| member != ']') {
                    steps += match member {
                        '\\' => escaped(characters.next()),
                        '[' if characters.as_str().starts_with(':') => {
                            characters.find(|&next| next == ']');
                            WIDE_CLASS_STEPS
                        }
                        _ => CHARACTER_STEPS,
                    };
                }
                Part { positions: 1, steps }
            }
            '\\' => Part { positions: 1, steps: escaped(characters.next()) },
            _ => Part { positions: 1, steps: CHARACTER_STEPS },
        };
        group.add(last, 1);
    }
    for unclosed in enclosing {
        group.add(unclosed, 1);
    }
    group.cost()
}

/// A pattern with wildcards only at its ends is a plain search. Any other becomes a regular expression.
pub(super) fn like_cost(pattern: &str, ignores_case: bool) -> PatternCost {
    if !ignores_case && !pattern.trim_matches('%').contains(['%', '_', '\\']) {
        return PatternCost { compile_steps: pattern.len() as u64, steps_per_byte: 1 };
    }
    Part { positions: pattern.len() as u64, steps: pattern.len() as u64 * CHARACTER_STEPS }.cost()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_counts_multiply_and_those_in_a_row_add() {
        let uuid = regex_cost("[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}");
        assert_eq!(uuid.steps_per_byte, 1);
        assert_eq!(regex_cost("(a{64}){1,100}").steps_per_byte, 101);
        assert_eq!(regex_cost("(((a{99999999999}){99999999999})").compile_steps, BASE_STEPS + MAX_COMPILE_STEPS);
    }
}
