//! Gives JSONB values with something added, replaced or taken out.

use arrow::array::ArrayRef;

use super::{Document, bad_argument, each_document, texts_at};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::lists::Lists;
use crate::plan::functions::overload::{Overload, function};
use crate::repr::json::Node;
use crate::repr::json::scan::place;

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        function("||(jsonb, jsonb) -> jsonb", concatenate),
        function("-(jsonb, text) -> jsonb", |all| {
            let keys = all.read::<&str>(1);
            changed(all, |node, row| keys.get(row).map(|key| without_keys(node, &[Some(key)])).transpose())
        }),
        function("-(jsonb, text[]) -> jsonb", |all| {
            let keys = Lists::flattened(&all.values[1])?;
            changed(all, |node, row| texts_at(&keys, row).map(|keys| without_keys(node, &keys)).transpose())
        }),
        function("-(jsonb, bigint) -> jsonb", without_element),
        function("#-(jsonb, text[]) -> jsonb", |all| at_path(all, |_| Some(Edit::Remove))),
        function("jsonb_set(jsonb, text[], jsonb, create_if_missing boolean = true) -> jsonb", |all| {
            with_value(all, |value, creates| Edit::Set { value, creates })
        })
        .about("Replaces the value at a path, or adds it if only the last step is missing."),
        function("jsonb_insert(jsonb, text[], jsonb, insert_after boolean = false) -> jsonb", |all| {
            with_value(all, |value, is_after| Edit::Insert { value, is_after })
        })
        .about("Adds a value beside an array's element, or under a new key."),
        function("jsonb_pretty(jsonb) -> text", |all| {
            all.map1(|value: Document| {
                let mut text = String::new();
                Node::parse(value.0)?.write(" ", Some(0), &mut text);
                Ok(text)
            })
        })
        .growing(Growth::Linear(64))
        .about("The value with a line for each part."),
    ]
}

enum Edit<'a> {
    Remove,
    Set { value: &'a str, creates: bool },
    Insert { value: &'a str, is_after: bool },
}

fn changed<'a>(
    all: &Arguments<'a>,
    mut change: impl FnMut(Node<'a>, usize) -> Result<Option<Node<'a>>>,
) -> Result<ArrayRef> {
    each_document(all, |text, row| Ok(change(Node::parse(text)?, row)?.map(|node| node.to_string())))
}

fn concatenate(all: &Arguments) -> Result<ArrayRef> {
    let others = all.read::<Document>(1);
    changed(all, |left, row| {
        let items = |node| if let Node::Array(items) = node { items } else { vec![node] };
        let Some(right) = others.get(row) else { return Ok(None) };
        Ok(Some(match (left, Node::parse(right.0)?) {
            (Node::Object(own), Node::Object(more)) => Node::object([own, more].concat()),
            (left, right) => Node::Array([items(left), items(right)].concat()),
        }))
    })
}

fn without_keys<'a>(mut node: Node<'a>, keys: &[Option<&str>]) -> Result<Node<'a>> {
    let keys: hashbrown::HashSet<&str> = keys.iter().flatten().copied().collect();
    match &mut node {
        Node::Object(members) => members.retain(|(key, _)| !keys.contains(&**key)),
        Node::Array(items) => items.retain(|item| !matches!(item, Node::String(text) if keys.contains(&**text))),
        _ => return Err(bad_argument("nothing can be taken out of a JSON scalar")),
    }
    Ok(node)
}

fn without_element(all: &Arguments) -> Result<ArrayRef> {
    let indexes = all.read::<i64>(1);
    changed(all, |node, row| match (node, indexes.get(row)) {
        (_, None) => Ok(None),
        (Node::Array(mut items), Some(index)) => {
            if let Some(at) = place(index, items.len()) {
                items.remove(at);
            }
            Ok(Some(Node::Array(items)))
        }
        _ => Err(bad_argument("only a JSON array has elements to take out by their number")),
    })
}

fn with_value<'a>(all: &Arguments<'a>, edit: fn(&'a str, bool) -> Edit<'a>) -> Result<ArrayRef> {
    let (values, flags) = (all.read::<Document>(2), all.read::<bool>(3));
    at_path(all, |row| Some(edit(values.get(row)?.0, flags.get(row)?)))
}

fn at_path<'a>(all: &Arguments<'a>, edit_of: impl Fn(usize) -> Option<Edit<'a>>) -> Result<ArrayRef> {
    let paths = Lists::flattened(&all.values[1])?;
    changed(all, |mut node, row| {
        let Some((steps, edit)) = texts_at(&paths, row).zip(edit_of(row)) else { return Ok(None) };
        let is_empty = match &node {
            Node::Array(items) => items.is_empty(),
            Node::Object(members) => members.is_empty(),
            _ => return Err(bad_argument("a JSON scalar has no path to change")),
        };
        if !is_empty || matches!(edit, Edit::Set { creates: true, .. } | Edit::Insert { .. }) {
            apply(&mut node, &steps, &edit)?;
        }
        Ok(Some(node))
    })
}

/// A path that leads nowhere changes nothing.
fn apply<'a>(node: &mut Node<'a>, steps: &[Option<&str>], edit: &Edit<'a>) -> Result<()> {
    let Some((step, rest)) = steps.split_first() else { return Ok(()) };
    let step = step.ok_or_else(|| bad_argument("a step of a JSON path is NULL"))?;
    match node {
        Node::Object(members) => match (Node::find(members, step), edit) {
            (Ok(at), _) if !rest.is_empty() => apply(&mut members[at].1, rest, edit)?,
            (Ok(at), Edit::Remove) => drop(members.remove(at)),
            (Ok(at), Edit::Set { value, .. }) => members[at].1 = Node::parse(value)?,
            (Ok(_), Edit::Insert { .. }) => {
                return Err(bad_argument(format!("the key \"{step}\" is there already")).help("use jsonb_set"));
            }
            (Err(at), Edit::Set { value, creates: true } | Edit::Insert { value, .. }) if rest.is_empty() => {
                members.insert(at, (step.to_owned().into(), Node::parse(value)?));
            }
            (Err(_), _) => {}
        },
        Node::Array(items) => {
            let not_a_number =
                |_| Error::new(format!("the step \"{step}\" into a JSON array is no number")).of(SqlState::BadText);
            let index = i64::from(step.trim_ascii_start().parse::<i32>().map_err(not_a_number)?);
            match (place(index, items.len()), edit) {
                (Some(at), _) if !rest.is_empty() => apply(&mut items[at], rest, edit)?,
                (Some(at), Edit::Remove) => drop(items.remove(at)),
                (Some(at), Edit::Set { value, .. }) => items[at] = Node::parse(value)?,
                (Some(at), Edit::Insert { value, is_after }) => {
                    items.insert(at + usize::from(*is_after), Node::parse(value)?)
                }
                (None, Edit::Set { value, creates: true } | Edit::Insert { value, .. }) if rest.is_empty() => {
                    items.insert(if index < 0 { 0 } else { items.len() }, Node::parse(value)?);
                }
                (None, _) => {}
            }
        }
        _ => {}
    }
    Ok(())
}
