//! Avro's encodings, written out here so that tests do not depend on the code that reads them.

use std::io::Write;

use serde_json::{Value, json};

const MARKER: &[u8] = b"0123456789abcdef";

pub fn long(value: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (((value << 1) ^ (value >> 63)) as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

pub fn bytes(value: &[u8]) -> Vec<u8> {
    [long(value.len() as i64), value.to_vec()].concat()
}

pub fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<Value> = fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"type": "record", "name": name, "namespace": "shop", "fields": fields})
}

pub fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

fn compressed(codec: &str, block: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    match codec {
        "deflate" => {
            flate2::write::DeflateEncoder::new(&mut out, flate2::Compression::fast()).write_all(block).unwrap()
        }
        "bzip2" => bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::fast()).write_all(block).unwrap(),
        "xz" => liblzma::write::XzEncoder::new(&mut out, 1).write_all(block).unwrap(),
        "zstandard" => out = zstd::encode_all(block, 1).unwrap(),
        "snappy" => {
            let mut crc = flate2::Crc::new();
            crc.update(block);
            out = [snap::raw::Encoder::new().compress_vec(block).unwrap(), crc.sum().to_be_bytes().to_vec()].concat();
        }
        _ => out = block.to_vec(),
    }
    out
}

/// A container file, with a block for each list of records.
pub fn container(schema: &Value, codec: &str, blocks: &[&[Vec<u8>]]) -> Vec<u8> {
    let metadata = ["avro.schema", &schema.to_string(), "avro.codec", codec].map(|text| bytes(text.as_bytes()));
    let mut file = [b"Obj\x01", &long(2)[..], &metadata.concat(), &long(0), MARKER].concat();
    for records in blocks {
        file.extend([&long(records.len() as i64), &bytes(&compressed(codec, &records.concat())), MARKER].concat());
    }
    file
}
