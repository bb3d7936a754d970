//! Rows in the order of their bytes, each with a count, and found by value or by position.
//!
//! It is a B-tree in which every subtree knows its size. Each row has two counts: as of the last [settling](OrderedRows::settle),
//! and with the changes since. So a window function can be computed for both, and only the difference given. A subtree
//! can also keep a summary of its rows, such as their sum, so that a long range is read in a few pieces.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use crate::common::error::Result;

const MAX_CHILDREN: usize = 32;
/// What an entry takes beyond its own bytes, with its share of the nodes.
const ENTRY_OVERHEAD: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Old, Self::New];
}

pub struct Entry {
    pub bytes: Arc<[u8]>,
    counts: [i64; 2],
}

impl Entry {
    pub fn count(&self, side: Side) -> i64 {
        self.counts[side as usize]
    }

    fn size(&self) -> Place {
        Place { entries: 1, rows: self.counts, live: self.counts.map(|count| i64::from(count > 0)) }
    }
}

/// How much lies before some point, or in a subtree.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub entries: usize,
    rows: [i64; 2],
    live: [i64; 2],
}

impl Place {
    pub fn rows(&self, side: Side) -> i64 {
        self.rows[side as usize]
    }

    /// The entries that have any rows.
    pub fn live(&self, side: Side) -> i64 {
        self.live[side as usize]
    }

    pub fn after(self, entry: &Entry) -> Self {
        self + entry.size()
    }
}

impl std::ops::Add for Place {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = |left: [i64; 2], right: [i64; 2]| [left[0] + right[0], left[1] + right[1]];
        Self {
            entries: self.entries + other.entries,
            rows: sum(self.rows, other.rows),
            live: sum(self.live, other.live),
        }
    }
}

/// Part of a range of rows.
pub enum Piece<'a, S> {
    /// An entry's bytes, and how many of its rows are in the range.
    Rows(&'a Arc<[u8]>, i64),
    Summary(&'a S),
}

impl<S> Clone for Piece<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Piece<'_, S> {}

pub type Summarise<'a, S> = &'a dyn Fn(&[Piece<S>]) -> Result<S>;

/// The entries and the memory of any number of trees.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub entries: usize,
    pub bytes: usize,
}

enum Node<S> {
    Leaf(Vec<Entry>),
    Branch(Vec<Child<S>>),
}

struct Child<S> {
    /// Above all entries of the child before, and not above any of its own. That of a first child is never read.
    bound: Arc<[u8]>,
    /// By side. While it has not changed, the old one stands for both.
    summaries: [OnceCell<S>; 2],
    rows: OrderedRows<S>,
}

pub struct OrderedRows<S = ()> {
    node: Node<S>,
    size: Place,
    is_changed: bool,
}

impl<S> Default for OrderedRows<S> {
    fn default() -> Self {
        Self { node: Node::Leaf(Vec::new()), size: Place::default(), is_changed: false }
    }
}

impl<S> Child<S> {
    fn new(rows: OrderedRows<S>) -> Self {
        let bound = match &rows.node {
            Node::Leaf(entries) => entries[0].bytes.clone(),
            Node::Branch(children) => children[0].bound.clone(),
        };
        Self { bound, summaries: Default::default(), rows }
    }

    fn summary(&self, side: Side, summarise: Summarise<S>) -> Result<&S> {
        let cell = &self.summaries[if self.rows.is_changed { side } else { Side::Old } as usize];
        if let Some(known) = cell.get() {
            return Ok(known);
        }
        let mut pieces = Vec::new();
        self.rows.read(side, 0..self.rows.size.rows(side), Some(summarise), &mut |_, piece| pieces.push(piece))?;
        let summary = summarise(&pieces)?;
        Ok(cell.get_or_init(|| summary))
    }
}

impl<S> OrderedRows<S> {
    fn of(node: Node<S>) -> Self {
        let mut rows = Self { node, size: Place::default(), is_changed: true };
        rows.measure();
        rows
    }

    fn measure(&mut self) {
        self.size = match &self.node {
            Node::Leaf(entries) => entries.iter().fold(Place::default(), Place::after),
            Node::Branch(children) => children.iter().fold(Place::default(), |size, child| size + child.rows.size),
        };
    }

    /// The place after all entries.
    pub fn size(&self) -> Place {
        self.size
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// Changes a row's new count, and gives that.
    pub fn add(&mut self, bytes: &[u8], diff: i64, footprint: &mut Footprint) -> i64 {
        let (count, _) = self.add_below(bytes, diff, footprint);
        if let Some(second) = self.split() {
            *self = Self::of(Node::Branch(vec![Child::new(std::mem::take(self)), Child::new(second)]));
        }
        count
    }

    /// Also gives by how much the size has changed.
    fn add_below(&mut self, bytes: &[u8], diff: i64, footprint: &mut Footprint) -> (i64, Place) {
        let (count, growth) = match &mut self.node {
            Node::Leaf(entries) => {
                let found = entries.binary_search_by(|entry| (*entry.bytes).cmp(bytes));
                if let Err(at) = found {
                    // Many partitions have one row.
                    entries.reserve_exact(usize::from(entries.is_empty()));
                    entries.insert(at, Entry { bytes: bytes.into(), counts: [0, 0] });
                    footprint.entries += 1;
                    footprint.bytes += bytes.len() + ENTRY_OVERHEAD;
                }
                let count = &mut entries[found.unwrap_or_else(|at| at)].counts[Side::New as usize];
                let live = i64::from(*count + diff > 0) - i64::from(*count > 0);
                *count += diff;
                (*count, Place { entries: usize::from(found.is_err()), rows: [0, diff], live: [0, live] })
            }
            Node::Branch(children) => {
                let at = children[1..].partition_point(|child| *child.bound <= *bytes);
                children[at].summaries[Side::New as usize].take();
                let outcome = children[at].rows.add_below(bytes, diff, footprint);
                if let Some(second) = children[at].rows.split() {
                    children[at].summaries = Default::default();
                    children.insert(at + 1, Child::new(second));
                }
                outcome
            }
        };
        self.size = self.size + growth;
        self.is_changed = true;
        (count, growth)
    }

    /// Gives its second half, if it is too full.
    fn split(&mut self) -> Option<Self> {
        let second = match &mut self.node {
            Node::Leaf(entries) if entries.len() >= MAX_CHILDREN => Node::Leaf(entries.split_off(MAX_CHILDREN / 2)),
            Node::Branch(children) if children.len() >= MAX_CHILDREN => {
                Node::Branch(children.split_off(MAX_CHILDREN / 2))
            }
            _ => return None,
        };
        self.measure();
        Some(Self::of(second))
    }

    /// Makes the new counts the old ones, and drops the entries that have no rows.
    pub fn settle(&mut self, footprint: &mut Footprint) {
        self.settle_below(footprint);
        while let Node::Branch(children) = &mut self.node
            && children.len() <= 1
        {
            *self = children.pop().map(|only| only.rows).unwrap_or_default();
        }
    }

    fn settle_below(&mut self, footprint: &mut Footprint) {
        if !std::mem::take(&mut self.is_changed) {
            return;
        }
        match &mut self.node {
            Node::Leaf(entries) => {
                for gone in entries.extract_if(.., |entry| entry.count(Side::New) == 0) {
                    footprint.entries -= 1;
                    footprint.bytes -= gone.bytes.len() + ENTRY_OVERHEAD;
                }
                entries.iter_mut().for_each(|entry| entry.counts = [entry.count(Side::New); 2]);
                entries.shrink_to(2 * entries.len());
            }
            Node::Branch(children) => {
                for child in children.iter_mut().filter(|child| child.rows.is_changed) {
                    child.summaries = [std::mem::take(&mut child.summaries[Side::New as usize]), OnceCell::new()];
                    child.rows.settle_below(footprint);
                }
                children.retain(|child| child.rows.size.entries > 0);
            }
        }
        self.measure();
    }

    /// The place after the entries that pass a test. Those must come before all that fail it.
    pub fn seek(&self, is_before: impl Fn(&[u8]) -> bool) -> Place {
        let (mut rows, mut place) = (self, Place::default());
        loop {
            match &rows.node {
                Node::Leaf(entries) => {
                    return entries[..entries.partition_point(|entry| is_before(&entry.bytes))]
                        .iter()
                        .fold(place, Place::after);
                }
                Node::Branch(children) => {
                    let at = children[1..].partition_point(|child| is_before(&child.bound));
                    place = children[..at].iter().fold(place, |place, child| place + child.rows.size);
                    rows = &children[at].rows;
                }
            }
        }
    }

    /// The first entry whose end passes a test, as all later ends must, and the place before it.
    pub fn locate(&self, is_past: impl Fn(&Place) -> bool) -> (Place, Option<&Entry>) {
        let (mut rows, mut place) = (self, Place::default());
        let mut passes = |size: Place| {
            let is_found = is_past(&(place + size));
            place = if is_found { place } else { place + size };
            is_found
        };
        let entry = loop {
            match &rows.node {
                Node::Leaf(entries) => break entries.iter().find(|entry| passes(entry.size())),
                Node::Branch(children) => match children.iter().find(|child| passes(child.rows.size)) {
                    Some(child) => rows = &child.rows,
                    None => break None,
                },
            }
        };
        (place, entry)
    }

    /// The entry that has the row at a position, and the place before it.
    pub fn at_row(&self, side: Side, position: i64) -> (Place, Option<&Entry>) {
        self.locate(|end| end.rows(side) > position)
    }

    /// The entries whose counts differ, each with the place before it.
    pub fn changes(&self) -> Vec<(Place, &Entry)> {
        let mut changes = Vec::new();
        self.add_changes(Place::default(), &mut changes);
        changes
    }

    fn add_changes<'a>(&'a self, mut place: Place, changes: &mut Vec<(Place, &'a Entry)>) {
        match &self.node {
            _ if !self.is_changed => {}
            Node::Leaf(entries) => {
                for entry in entries {
                    changes.extend((entry.counts[0] != entry.counts[1]).then_some((place, entry)));
                    place = place.after(entry);
                }
            }
            Node::Branch(children) => {
                for child in children {
                    child.rows.add_changes(place, changes);
                    place = place + child.rows.size;
                }
            }
        }
    }

    /// Gives a range of positions in order, each piece with the position at which it starts. Only with `summarise` are
    /// there summaries among them.
    pub fn read<'a>(
        &'a self,
        side: Side,
        range: Range<i64>,
        summarise: Option<Summarise<S>>,
        take: &mut impl FnMut(i64, Piece<'a, S>),
    ) -> Result<()> {
        self.read_from(0, side, &range, summarise, take)
    }

    fn read_from<'a>(
        &'a self,
        mut start: i64,
        side: Side,
        range: &Range<i64>,
        summarise: Option<Summarise<S>>,
        take: &mut impl FnMut(i64, Piece<'a, S>),
    ) -> Result<()> {
        let overlap = |start: i64, rows: i64| start.max(range.start)..(start + rows).min(range.end);
        match &self.node {
            Node::Leaf(entries) => {
                for entry in entries {
                    let own = overlap(start, entry.count(side));
                    if !own.is_empty() {
                        take(own.start, Piece::Rows(&entry.bytes, own.end - own.start));
                    }
                    start += entry.count(side);
                    if start >= range.end {
                        break;
                    }
                }
            }
            Node::Branch(children) => {
                for child in children {
                    let rows = child.rows.size.rows(side);
                    match (overlap(start, rows), summarise) {
                        (own, _) if own.is_empty() => {}
                        (own, Some(summarise)) if own.end - own.start == rows => {
                            take(start, Piece::Summary(child.summary(side, summarise)?))
                        }
                        _ => child.rows.read_from(start, side, range, summarise, take)?,
                    }
                    start += rows;
                    if start >= range.end {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Each entry that has rows in a range, with the position of the first of those, and how many they are.
    pub fn each<'a>(&'a self, side: Side, range: Range<i64>, mut take: impl FnMut(i64, &'a Arc<[u8]>, i64)) {
        let mut take_rows = |position, piece| {
            if let Piece::Rows(bytes, count) = piece {
                take(position, bytes, count);
            }
        };
        // Only making a summary can fail.
        let _ = self.read(side, range, None, &mut take_rows);
    }

    /// All the rows that it now has.
    pub fn all(&self) -> Vec<(&Arc<[u8]>, i64)> {
        let mut all = Vec::with_capacity(self.size.entries);
        self.each(Side::New, 0..i64::MAX, |_, bytes, count| all.push((bytes, count)));
        all
    }

    /// Takes its entries out of a footprint, before it is dropped.
    pub fn release(&self, footprint: &mut Footprint) {
        match &self.node {
            Node::Leaf(entries) => {
                footprint.entries -= entries.len();
                footprint.bytes -= entries.iter().map(|entry| entry.bytes.len() + ENTRY_OVERHEAD).sum::<usize>();
            }
            Node::Branch(children) => children.iter().for_each(|child| child.rows.release(footprint)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn value(bytes: &[u8]) -> i64 {
        u16::from_be_bytes(bytes.try_into().unwrap()).into()
    }

    fn sum(pieces: &[Piece<i64>]) -> Result<i64> {
        let of_piece = |piece: &Piece<i64>| match *piece {
            Piece::Rows(bytes, count) => value(bytes) * count,
            Piece::Summary(sum) => *sum,
        };
        Ok(pieces.iter().map(of_piece).sum())
    }

    #[test]
    fn both_sides_agree_with_a_sorted_list_as_it_grows_and_shrinks() {
        let mut dice = SmallRng::seed_from_u64(1);
        let (mut tree, mut footprint) = (OrderedRows::<i64>::default(), Footprint::default());
        let mut counts = BTreeMap::<u16, i64>::new();
        let listed = |counts: &BTreeMap<u16, i64>| -> Vec<i64> {
            counts.iter().flat_map(|(&key, &count)| vec![i64::from(key); count as usize]).collect()
        };
        for round in 0..200 {
            let old = listed(&counts);
            for _ in 0..dice.random_range(1..60) {
                let key = dice.random_range(0..5000_u16);
                let present = counts.range(key..).find(|(_, count)| **count > 0).map(|(key, _)| *key);
                let (key, diff) =
                    present.filter(|_| round > 90 || dice.random_bool(0.1)).map_or((key, 1), |key| (key, -1));
                *counts.entry(key).or_default() += diff;
                assert_eq!(tree.add(&key.to_be_bytes(), diff, &mut footprint), counts[&key]);
            }
            for (side, rows) in Side::BOTH.into_iter().zip([old, listed(&counts)]) {
                let start = dice.random_range(0..=rows.len());
                let end = dice.random_range(start..=rows.len());
                let mut pieces = Vec::new();
                tree.read(side, start as i64..end as i64, Some(&sum), &mut |_, piece| pieces.push(piece)).unwrap();
                assert_eq!(sum(&pieces).unwrap(), rows[start..end].iter().sum::<i64>());
                assert_eq!(
                    tree.at_row(side, start as i64).1.map(|entry| value(&entry.bytes)),
                    rows.get(start).copied()
                );
                assert_eq!(
                    tree.seek(|bytes| value(bytes) < 2500).rows(side),
                    rows.partition_point(|&own| own < 2500) as i64
                );
            }
            tree.settle(&mut footprint);
            assert_eq!(footprint.entries, counts.values().filter(|&&count| count > 0).count());
        }
    }
}
