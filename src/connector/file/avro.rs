//! An Avro container file, as a line of JSON for each record.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use apache_avro::Reader;

use super::input::{Counted, Flow, Gauge, Input};
use super::list::file_error;
use crate::connector::format::avro::{AvroSchema, avro_error};
use crate::error::{Error, Result};

pub(super) struct AvroFile {
    reader: Reader<'static, Counted<BufReader<File>>>,
    pub schema: AvroSchema,
    gauge: Gauge,
}

impl AvroFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let failed = |error| file_error(path, &error);
        let file = File::open(path).map_err(failed)?;
        let (gauge, handle) = (Gauge::of(&file).map_err(failed)?, file.try_clone().map_err(failed)?);
        let reader = Reader::new(Counted(BufReader::new(file), gauge.clone()))
            .map_err(|error| avro_error(&error).context(path.display()))?;
        // The header and every block end in the same marker. The library takes some cuts for the file's end.
        let marker_before = |end: u64| {
            let mut marker = [0; 16];
            handle.read_exact_at(&mut marker, end.saturating_sub(16)).map(|()| marker).map_err(failed)
        };
        if marker_before(gauge.read())? != marker_before(handle.metadata().map_err(failed)?.len())? {
            return Err(Error::new(format!("{} is damaged or cut short", path.display())));
        }
        Ok(Self { schema: AvroSchema::new(reader.writer_schema().clone(), Vec::new()), reader, gauge })
    }
}

impl Input for AvroFile {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let mut lines = String::new();
        while lines.len() < most {
            let before = self.gauge.read();
            let value = match self.reader.next() {
                Some(value) => value,
                // That was an empty block.
                None if self.gauge.read() > before => continue,
                None => break,
            };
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
