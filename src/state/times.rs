//! One time for each row of a store, with the least and greatest of each zone of rows.
//!
//! Rows arrive roughly in order of time, so a search for a range of times passes over most zones unread.

use std::ops::Range;

use super::RowId;
use crate::repr::time::{END, Time};

const ZONE_ROWS: usize = 1024;

#[derive(Default)]
pub struct Times {
    values: Vec<Time>,
    zones: Vec<(Time, Time)>,
}

fn extremes(zone: &[Time]) -> (Time, Time) {
    zone.iter().fold((Time::MAX, Time::MIN), |(least, greatest), &time| (least.min(time), greatest.max(time)))
}

impl Times {
    pub fn extend(&mut self, times: &[Time]) {
        self.zones.truncate(self.values.len() / ZONE_ROWS);
        self.values.extend_from_slice(times);
        self.zones.extend(self.values[self.zones.len() * ZONE_ROWS..].chunks(ZONE_ROWS).map(extremes));
    }

    pub fn values(&self) -> &[Time] {
        &self.values
    }

    pub fn count_below(&self, end: Time) -> usize {
        let count = |(zone, &(least, greatest)): (&[Time], &(Time, Time))| match (least < end, greatest < end) {
            (false, _) => 0,
            (_, true) => zone.len(),
            _ => zone.iter().filter(|&&time| time < end).count(),
        };
        self.values.chunks(ZONE_ROWS).zip(&self.zones).map(count).sum()
    }

    pub fn rows_in(&self, range: Range<Time>) -> Vec<RowId> {
        let mut rows = Vec::new();
        for (number, (zone, &(least, greatest))) in self.values.chunks(ZONE_ROWS).zip(&self.zones).enumerate() {
            if least < range.end && greatest >= range.start {
                let ids = (number * ZONE_ROWS) as RowId..;
                rows.extend(ids.zip(zone).filter(|(_, time)| range.contains(time)).map(|(row, _)| row));
            }
        }
        rows
    }

    /// Takes rows out of every range.
    pub fn strike_out(&mut self, rows: &[RowId]) {
        let mut rows = rows.to_vec();
        rows.sort_unstable();
        for run in rows.chunk_by(|a, b| *a as usize / ZONE_ROWS == *b as usize / ZONE_ROWS) {
            run.iter().for_each(|&row| self.values[row as usize] = END);
            let zone = run[0] as usize / ZONE_ROWS;
            self.zones[zone] = extremes(&self.values[zone * ZONE_ROWS..self.values.len().min((zone + 1) * ZONE_ROWS)]);
        }
    }

    pub fn bytes(&self) -> usize {
        self.values.capacity() * size_of::<Time>() + self.zones.capacity() * size_of::<(Time, Time)>()
    }
}
