//! Random queries: a tree of joins, a WHERE clause with subqueries, and something on top.

use rand::Rng;
use rand::rngs::SmallRng;

use super::domain::{Datum, Domain};
use super::expression::{Condition, Operand, Term, any, column, constant, equal, merged, scan};
use super::rows::{aggregated, agree, counted, first, grouped, key_of};
use super::tables::{FAMILIES, TABLES};
use super::{Row, Tables};

type Evaluate = Box<dyn Fn(&Tables) -> Vec<Row>>;

pub(super) struct Query {
    pub sql: String,
    evaluate: Evaluate,
}

impl Query {
    pub fn new(sql: String, evaluate: impl Fn(&Tables) -> Vec<Row> + 'static) -> Self {
        Self { sql, evaluate: Box::new(evaluate) }
    }

    pub fn rows(&self, tables: &Tables) -> Vec<Row> {
        (self.evaluate)(tables)
    }

    fn then(self, sql: String, apply: impl Fn(Vec<Row>) -> Vec<Row> + 'static) -> Self {
        Self::new(sql, move |tables| apply(self.rows(tables)))
    }
}

/// A whole query, whose columns have names.
pub struct View {
    pub(super) query: Query,
    pub(super) columns: Vec<(&'static str, Domain)>,
}

impl View {
    pub fn sql(&self) -> &str {
        &self.query.sql
    }

    /// A query that gives the rows of `source` as [`Self::check`] takes them.
    pub fn reading(&self, source: &str) -> String {
        let columns: Vec<String> = self.columns.iter().map(|(name, domain)| domain.shown(name)).collect();
        format!("SELECT {} FROM {source}", columns.join(", "))
    }

    #[track_caller]
    pub fn check(&self, lines: &[String], tables: &Tables, context: &str) {
        let row = |line: &String| {
            let texts = line.split('|').zip(&self.columns);
            texts.map(|(text, (_, domain))| (text != "NULL").then(|| domain.read(text))).collect()
        };
        let shown: Vec<Row> = lines.iter().map(row).collect();
        let expected = self.query.rows(tables);
        assert!(agree(&shown, expected.clone()), "{context}\nshown: {lines:#?}\nexpected: {expected:?}");
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Joins {
    Inner,
    Any,
    /// Any, under a chain of [other operators](super::stages).
    Staged,
}

pub struct Generator<'a> {
    pub(super) dice: &'a mut SmallRng,
    joins: Joins,
    aliases: usize,
    domains: [Domain; 2],
}

impl<'a> Generator<'a> {
    pub fn new(dice: &'a mut SmallRng, joins: Joins, tables: &Tables) -> Self {
        Self { dice, joins, aliases: 0, domains: tables.domains }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.dice.random_range(0..bound)
    }

    fn family(&mut self) -> usize {
        usize::from(self.below(3) == 0)
    }

    fn column(&mut self, family: usize, aliases: &[usize]) -> Operand {
        column(aliases[self.below(aliases.len())], self.dice.random_range(FAMILIES[family].clone()))
    }

    fn operand(&mut self, family: usize, aliases: &[usize]) -> Operand {
        let column = self.column(family, aliases);
        match self.below(8) {
            0 if self.domains[family] == Domain::Integer => {
                Term::new(format!("({} + 1)", column.sql), move |tables, row| {
                    Some(Datum::in_any_spelling(column.of(tables, row)?.number + 1))
                })
            }
            1 => column.with("coalesce({}, {})", self.column(family, aliases), Option::or),
            _ => column,
        }
    }

    fn comparison(&mut self, left: &[usize], right: &[usize]) -> Condition {
        let family = self.family();
        let (a, b) = (self.operand(family, left), self.operand(family, right));
        match self.below(10) {
            0 => a.with("({} IS NOT DISTINCT FROM {})", b, |a, b| Some(a == b)),
            1 => a.with("{} <= {}", b, |a, b| Some(a? <= b?)),
            _ => equal(a, b),
        }
    }

    fn filter(&mut self, aliases: &[usize]) -> Condition {
        let family = self.family();
        let operand = self.operand(family, aliases);
        let domain = self.domains[family];
        match self.below(3) {
            0 => Term::new(format!("({} IS NULL)", operand.sql), move |tables, row| {
                Some(operand.of(tables, row).is_none())
            }),
            _ => operand.with("{} <> {}", constant(domain, domain.datum(self.dice, 3)), |a, b| Some(a? != b?)),
        }
    }

    fn join_condition(&mut self, left: &[usize], right: &[usize]) -> Condition {
        let first = self.comparison(left, right);
        match self.below(10) {
            0 | 1 => first.and(self.comparison(left, right)),
            2 => first.and(self.filter(&[left, right].concat())),
            3 => first.or(self.comparison(left, right)),
            _ => first,
        }
    }

    fn table(&mut self) -> (Query, usize) {
        let (table, alias) = (self.below(TABLES), self.aliases);
        self.aliases += 1;
        (Query::new(format!("t{table} x{alias}"), move |tables| scan(tables, table, alias)), alias)
    }

    fn join_tree(&mut self, inputs: usize) -> (Query, Vec<usize>) {
        if inputs == 1 {
            let (table, alias) = self.table();
            return (table, vec![alias]);
        }
        let on_right = if inputs > 2 && self.below(4) == 0 { 2 } else { 1 };
        let ((left, left_aliases), (right, right_aliases)) =
            (self.join_tree(inputs - on_right), self.join_tree(on_right));
        let condition = self.join_condition(&left_aliases, &right_aliases);
        let kinds = if self.joins == Joins::Inner { 1 } else { 6 };
        let kind = ["INNER", "LEFT", "LEFT", "RIGHT", "FULL", "INNER"][self.below(kinds)];
        (join(left, kind, right, condition), [left_aliases, right_aliases].concat())
    }

    /// `a FULL JOIN b ON a.k = b.k FULL JOIN c ON coalesce(a.k, b.k) = c.k`, and so on.
    fn full_chain(&mut self, inputs: usize) -> (Query, Vec<usize>) {
        let (mut chain, first) = self.table();
        let (mut aliases, mut keys) = (vec![first], vec![column(first, self.below(2))]);
        for _ in 1..inputs {
            let (next, alias) = self.table();
            let (names, earlier) = (keys.iter().map(|key| key.sql.clone()).collect::<Vec<_>>(), keys.clone());
            let common = Term::new(format!("coalesce({})", names.join(", ")), move |tables, row| {
                earlier.iter().find_map(|key| key.of(tables, row))
            });
            let key = column(alias, self.below(2));
            chain = join(chain, "FULL", next, equal(common, key.clone()));
            aliases.push(alias);
            keys.push(key);
        }
        (chain, aliases)
    }

    fn subquery(&mut self, outer: &[usize]) -> Condition {
        let (table, alias) = self.table();
        let condition = if self.below(3) == 0 { self.filter(&[alias]) } else { self.join_condition(outer, &[alias]) };
        let body = format!("FROM {} WHERE {}", table.sql, condition.sql);
        let matches = move |tables: &Tables, row: &Row| -> Vec<Row> {
            table
                .rows(tables)
                .iter()
                .map(|inner| merged(row, inner))
                .filter(|row| condition.holds(tables, row))
                .collect()
        };
        let test = if self.dice.random() {
            Term::new(format!("EXISTS (SELECT 1 {body})"), move |tables, row| Some(!matches(tables, row).is_empty()))
        } else {
            let family = self.family();
            let (sought, listed) = (self.operand(family, outer), self.column(family, &[alias]));
            let sql = format!("({} IN (SELECT {} {body}))", sought.sql, listed.sql);
            let is_found = equal(sought, listed);
            Term::new(sql, move |tables, row| any(matches(tables, row).iter().map(|row| is_found.of(tables, row))))
        };
        if self.dice.random() { test.negated() } else { test }
    }

    /// Gives the columns `p`, `q` and `r`, of these families.
    pub(super) fn select(&mut self, families: [usize; 3], most_inputs: usize) -> Query {
        let (inputs, is_any) = (2 + self.below(most_inputs - 1), self.joins != Joins::Inner);
        let (from, aliases) =
            if is_any && self.below(6) == 0 { self.full_chain(inputs) } else { self.join_tree(inputs) };
        let condition = match self.below(if is_any { 7 } else { 3 }) {
            0 => self.filter(&aliases),
            3 | 4 => self.subquery(&aliases),
            5 => self.subquery(&aliases).or(self.filter(&aliases)),
            6 => self.subquery(&aliases).and(self.subquery(&aliases)),
            _ => Term::new("true".into(), |_, _| Some(true)),
        };
        let [p, q, r] = families.map(|family| self.operand(family, &aliases));
        let sql =
            format!("SELECT {} AS p, {} AS q, {} AS r FROM {} WHERE {}", p.sql, q.sql, r.sql, from.sql, condition.sql);
        Query::new(sql, move |tables| {
            let kept = from.rows(tables).into_iter().filter(|row| condition.holds(tables, row));
            kept.map(|row| [&p, &q, &r].map(|operand| operand.of(tables, &row)).to_vec()).collect()
        })
    }

    pub fn view(&mut self) -> View {
        let shape = self.below(12);
        let families = [(); 3].map(|()| self.family());
        let [p, q, r] = families.map(|family| self.domains[family]);
        let select = self.select(families, if shape < 6 { 5 } else { 3 });
        let from = format!("FROM ({}) s", select.sql);

        let sought = r.datum(self.dice, 3);
        let count = Domain::Integer;
        let (function, total) = if q.has_sum() { ("sum", q) } else { ("count", count) };
        let aggregates = format!(
            "count(*) AS n, {function}(q) AS total, min(q) AS low, max(r) AS high, count(DISTINCT r) AS kinds, \
             count(q) FILTER (WHERE r = {}) AS found",
            r.literal(Some(sought))
        );
        let of_groups =
            [("p", p), ("n", count), ("total", total), ("low", q), ("high", r), ("kinds", count), ("found", count)];
        let columns = match shape {
            7 => of_groups[1..].to_vec(),
            8 => of_groups.to_vec(),
            _ => vec![("p", p), ("q", q), ("r", r)],
        };

        let order = "ORDER BY q NULLS FIRST, r NULLS FIRST, p NULLS FIRST";
        let query = match shape {
            6 => select.then(format!("SELECT DISTINCT * {from}"), |rows| counted(rows).into_keys().collect()),
            7 => select.then(format!("SELECT {aggregates} {from}"), move |rows| vec![aggregated(&rows, q, sought)]),
            8 => select.then(format!("SELECT p, {aggregates} {from} GROUP BY p HAVING count(*) <> 2"), move |rows| {
                let groups = grouped(rows).into_iter().filter(|group| group.len() != 2);
                groups.map(|group| [vec![key_of(&group)], aggregated(&group, q, sought)].concat()).collect()
            }),
            9 => select.then(format!("SELECT * {from} {order} LIMIT 3"), |rows| first(rows, 3)),
            10 => select.then(
                format!("SELECT p, q, r FROM (SELECT *, row_number() OVER (PARTITION BY p {order}) AS n {from}) w WHERE n <= 2"),
                |rows| grouped(rows).into_iter().flat_map(|group| first(group, 2)).collect(),
            ),
            11 => self.set_operation(families, select),
            _ => select,
        };
        View { query, columns }
    }

    fn set_operation(&mut self, families: [usize; 3], left: Query) -> Query {
        type Count = fn(usize, usize) -> usize;
        let operations: [(&str, Count); 6] = [
            ("UNION ALL", |a, b| a + b),
            ("UNION", |_, _| 1),
            ("INTERSECT ALL", |a, b| a.min(b)),
            ("INTERSECT", |a, b| a.min(b).min(1)),
            ("EXCEPT ALL", usize::saturating_sub),
            ("EXCEPT", |_, b| usize::from(b == 0)),
        ];
        let ((name, count), right) = (operations[self.below(6)], self.select(families, 2));
        Query::new(format!("{} {name} {}", left.sql, right.sql), move |tables| {
            if name == "UNION ALL" {
                return [left.rows(tables), right.rows(tables)].concat();
            }
            let sides = [counted(left.rows(tables)), counted(right.rows(tables))];
            let distinct = counted(sides.iter().flat_map(|side| side.keys().cloned()).collect()).into_keys();
            let repeated = |row: Row| {
                let [a, b] = sides.each_ref().map(|side| side.get(&row).copied().unwrap_or(0));
                vec![row; count(a, b)]
            };
            distinct.flat_map(repeated).collect()
        })
    }
}

fn join(left: Query, kind: &'static str, right: Query, condition: Condition) -> Query {
    let right_sql = if right.sql.contains("JOIN") { format!("({})", right.sql) } else { right.sql.clone() };
    Query::new(format!("{} {kind} JOIN {right_sql} ON {}", left.sql, condition.sql), move |tables| {
        let (left, right) = (left.rows(tables), right.rows(tables));
        let matches = |row: &Row, others: &[Row]| -> Vec<Row> {
            others.iter().map(|other| merged(row, other)).filter(|row| condition.holds(tables, row)).collect()
        };
        let mut rows: Vec<Row> = left.iter().flat_map(|row| matches(row, &right)).collect();
        for (side, kept, others) in [("LEFT", &left, &right), ("RIGHT", &right, &left)] {
            if kind == side || kind == "FULL" {
                rows.extend(kept.iter().filter(|row| matches(row, others).is_empty()).cloned());
            }
        }
        rows
    })
}
