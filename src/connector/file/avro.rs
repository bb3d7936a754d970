//! An Avro container file, as a line of JSON for each record.

use std::io::{self, BufReader};
use std::path::Path;

use apache_avro::Reader;

use super::input::{Counted, Flow, Gauge, Input};
use super::list::file_error;
use crate::connector::format::avro::{AvroSchema, avro_error};
use crate::error::Result;

pub(super) struct AvroFile {
    reader: Reader<'static, BufReader<Counted>>,
    pub schema: AvroSchema,
    gauge: Gauge,
}

impl AvroFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = Counted::open(path).map_err(|error| file_error(path, &error))?;
        let gauge = file.gauge.clone();
        let reader = Reader::new(BufReader::new(file)).map_err(|error| avro_error(&error).context(path.display()))?;
        Ok(Self { schema: AvroSchema::new(reader.writer_schema().clone(), Vec::new()), reader, gauge })
    }
}

impl Input for AvroFile {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let mut lines = String::new();
        while lines.len() < most {
            let Some(value) = self.reader.next() else { break };
            self.schema.write_json(&value.map_err(|error| io::Error::other(avro_error(&error)))?, &mut lines);
            lines.push('\n');
        }
        bytes.extend_from_slice(lines.as_bytes());
        Ok(if lines.len() < most { Flow::Ended } else { Flow::More })
    }

    fn share_read(&self) -> f64 {
        self.gauge.share()
    }
}
