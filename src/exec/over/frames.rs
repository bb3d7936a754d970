//! Finds each row's frame, and reads long frames through the summaries of their parts.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};

use super::encoding::Encoding;
use crate::common::error::{Error, Result};
use crate::exec::aggregate::accumulator::{self, Accumulator, Slide};
use crate::plan::{AggregateCall, FrameEdge, OverFunction, OverPlan};
use crate::state::ordered::{OrderedRows, Piece, Side};

/// What stands for some rows in one call.
#[derive(Clone, Default)]
pub(super) enum Summary {
    #[default]
    Nothing,
    /// An accumulator's state.
    Words(Vec<u64>),
    /// The row that the call would pick.
    Picked(Arc<[u8]>),
}

/// By call.
pub(super) type Summaries = Vec<Summary>;

#[derive(Default)]
pub(super) struct Partition {
    pub rows: OrderedRows<Summaries>,
    /// The distinct sort keys, if a call is `dense_rank`.
    pub keys: OrderedRows,
    pub progress: super::progress::Progress,
}

/// Which of a frame's rows a call gives the value of.
#[derive(Clone, Copy)]
pub(super) enum Preference {
    Least,
    First,
    Last,
}

impl Preference {
    pub(super) fn of(function: &OverFunction) -> Option<Self> {
        match function {
            OverFunction::FirstValue => Some(Self::First),
            OverFunction::LastValue => Some(Self::Last),
            OverFunction::Aggregate { function, .. } if function.is_extreme() => Some(Self::Least),
            _ => None,
        }
    }
}

/// A row that is picked, and a position that it is not before.
pub(super) type Pick<'a> = Option<(i64, &'a Arc<[u8]>)>;

/// What an accumulator is to do, and the values that it is to add.
#[derive(Default)]
pub(super) struct Program<'a> {
    pub steps: Vec<Slide<'a>>,
    pub values: Vec<&'a [u8]>,
}

impl<'a> Program<'a> {
    pub(super) fn add(&mut self, value: &'a [u8], weight: i64) {
        if !value.is_empty() && weight != 0 {
            self.steps.push(Slide::Add(weight));
            self.values.push(value);
        }
    }

    pub(super) fn merge(&mut self, summary: &'a Summary) {
        if let Summary::Words(words) = summary {
            self.steps.push(Slide::Merge(words));
        }
    }
}

/// A plan's calls, and how rows are encoded for them.
pub(super) struct Calls {
    pub plan: OverPlan,
    pub encoding: Encoding,
    /// By call.
    arguments: Vec<Option<DataType>>,
}

impl Calls {
    pub(super) fn new(plan: &OverPlan, input: &SchemaRef) -> Result<Self> {
        let arguments =
            plan.calls.iter().map(|call| call.argument.map(|column| input.field(column).data_type().clone()));
        Ok(Self { plan: plan.clone(), encoding: Encoding::new(plan, input)?, arguments: arguments.collect() })
    }

    /// The position of the first row whose key is not below this one or, for an `end`, is above it.
    pub(super) fn position_of(&self, partition: &Partition, side: Side, key: &[u8], is_end: bool) -> i64 {
        let is_before =
            |bytes: &[u8]| if is_end { self.encoding.key(bytes) <= key } else { self.encoding.key(bytes) < key };
        partition.rows.seek(is_before).rows(side)
    }

    /// The positions of the frame of the row at `position`.
    pub(super) fn frame(
        &self,
        call: usize,
        partition: &Partition,
        side: Side,
        (position, bytes): (i64, &[u8]),
    ) -> Range<i64> {
        let (frame, total) = (&self.plan.calls[call].frame, partition.rows.size().rows(side));
        let [start, end] = [(frame.start, false), (frame.end, true)].map(|(edge, is_end)| match edge {
            FrameEdge::Unbounded => total * i64::from(is_end),
            FrameEdge::Rows(offset) => (position + offset + i64::from(is_end)).clamp(0, total),
            FrameEdge::Peers => self.position_of(partition, side, self.encoding.key(bytes), is_end),
            FrameEdge::Range { bound, .. } => {
                self.position_of(partition, side, self.encoding.bound(bytes, bound), is_end)
            }
        });
        start..end.max(start)
    }

    pub(super) fn read<'a>(
        &self,
        partition: &'a Partition,
        side: Side,
        range: Range<i64>,
        mut take: impl FnMut(i64, Piece<'a, Summaries>),
    ) -> Result<()> {
        partition.rows.read(side, range, Some(&|pieces| self.summarise(pieces)), &mut take)
    }

    /// The better of a pick and a piece that comes after it.
    fn prefer<'a>(
        &self,
        call: usize,
        preference: Preference,
        pick: Pick<'a>,
        position: i64,
        piece: Piece<'a, Summaries>,
    ) -> Pick<'a> {
        let bytes = match piece {
            Piece::Rows(bytes, _) if !self.encoding.value(bytes, call).is_empty() => bytes,
            Piece::Summary(summaries) if let Summary::Picked(bytes) = &summaries[call] => bytes,
            _ => return pick,
        };
        let is_better = |(_, known): (i64, &Arc<[u8]>)| match preference {
            Preference::Least => self.encoding.value(bytes, call) <= self.encoding.value(known, call),
            Preference::First => false,
            Preference::Last => true,
        };
        if pick.is_none_or(is_better) { Some((position, bytes)) } else { pick }
    }

    /// The better of a pick and the rows in a range after it.
    pub(super) fn pick<'a>(
        &self,
        (call, preference): (usize, Preference),
        (partition, side): (&'a Partition, Side),
        range: Range<i64>,
        mut pick: Pick<'a>,
    ) -> Result<Pick<'a>> {
        self.read(partition, side, range, |position, piece| {
            pick = self.prefer(call, preference, pick, position, piece)
        })?;
        Ok(pick)
    }

    pub(super) fn summarise(&self, pieces: &[Piece<Summaries>]) -> Result<Summaries> {
        let of_call = |call: usize| match &self.plan.calls[call].function {
            function if let Some(preference) = Preference::of(function) => {
                let pick = pieces.iter().fold(None, |pick, &piece| self.prefer(call, preference, pick, 0, piece));
                Ok(pick.map_or(Summary::Nothing, |(_, bytes)| Summary::Picked(bytes.clone())))
            }
            function @ OverFunction::Aggregate { .. } if function.has_summary() => {
                let mut program = Program::default();
                for piece in pieces {
                    match *piece {
                        Piece::Rows(bytes, count) => program.add(self.encoding.value(bytes, call), count),
                        Piece::Summary(summaries) => program.merge(&summaries[call]),
                    }
                }
                program.steps.push(Slide::Keep);
                let mut words = Vec::new();
                self.run(call, &program)?.write(0, &mut words);
                Ok(Summary::Words(words))
            }
            _ => Ok(Summary::Nothing),
        };
        (0..self.plan.calls.len()).map(of_call).collect()
    }

    /// An accumulator with a group for each frame that the program keeps.
    pub(super) fn run(&self, call: usize, program: &Program) -> Result<Box<dyn Accumulator>> {
        let own = &self.plan.calls[call];
        let OverFunction::Aggregate { function, .. } = &own.function else {
            return Err(Error::internal("a rank has no accumulator"));
        };
        let (function, result_type) = (function.clone(), own.result_type.clone());
        let plan = AggregateCall { function, argument: own.argument, filter: None, distinct: false, result_type };
        let mut accumulator = accumulator::new(&plan, self.arguments[call].as_ref(), true)?;
        let decode = |form: &crate::exec::aggregate::Sortable| form.decode(program.values.iter().copied().map(Some));
        let values: Option<ArrayRef> = self.encoding.values[call].as_ref().map(decode).transpose()?;
        accumulator.slide(values.as_ref(), &program.steps)?;
        Ok(accumulator)
    }
}
