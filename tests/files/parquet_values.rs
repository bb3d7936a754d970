//! Parquet's types, as other programs write them.

use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use parquet::basic::{ConvertedType, LogicalType};
use parquet::data_type::{DataType, FixedLenByteArrayType, Int32Type, Int96, Int96Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use plait::arrow::array::{ArrayRef, DurationMillisecondArray, Int32Builder, MapBuilder, RecordBatch, StringBuilder};

use crate::support::Database;

/// A file of one row and one leaf, in which nothing is NULL.
fn file_of<T: DataType>(column: &str, value: T::T) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {column} }}")).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut leaf = group.next_column().unwrap().unwrap();
    let depth = leaf.typed::<T>().get_descriptor().max_def_level();
    leaf.typed::<T>().write_batch(&[value], Some(&[depth]), Some(&[0])).unwrap();
    leaf.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

fn arrow_file_of(values: ArrayRef) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([("v", values)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// The type of the one column, and its value as JSON.
#[track_caller]
fn read(columns: &str, file: &[u8]) -> String {
    let mut db = Database::with_stream("a.parquet", columns, "", file);
    db.run("COPY s TO '$DIR/a.json'");
    format!("{}{}", db.rows("DESCRIBE s")[0], db.read("a.json").trim_end())
}

#[test]
fn sixteen_bytes_are_a_uuid_only_if_the_file_or_the_stream_says_so() {
    let file = |annotation: &str| {
        let column = format!("required fixed_len_byte_array(16) v {annotation};");
        file_of::<FixedLenByteArrayType>(&column, vec![0xab; 16].into())
    };
    let uuid = r#"v|UUID|{"v":"abababab-abab-abab-abab-abababababab"}"#;
    let bytes = format!(r#"v|BYTEA|{{"v":"\\x{}"}}"#, "ab".repeat(16));
    assert_eq!([read("", &file("(UUID)")), read("(v UUID)", &file(""))], [uuid; 2]);
    assert_eq!([read("", &file("")), read("(v BYTEA)", &file("(UUID)"))], [&bytes[..]; 2]);
}

#[test]
fn intervals_and_durations_are_read_whole() {
    let stored = [14_u32, 3, 1500].map(u32::to_le_bytes).concat();
    let column = "optional group v { optional fixed_len_byte_array(12) i (INTERVAL); }";
    assert_eq!(
        read("", &file_of::<FixedLenByteArrayType>(column, stored.into())),
        r#"v|STRUCT<i INTERVAL>|{"v":{"i":"14 mons 3 days 1.500000000 secs"}}"#
    );
    let duration = arrow_file_of(Arc::new(DurationMillisecondArray::from(vec![60_000])));
    assert_eq!(read("", &duration), r#"v|INTERVAL|{"v":"1 mins"}"#);
}

#[test]
fn int96_reaches_the_year_9999_at_any_depth() {
    let column = "optional group v (LIST) { repeated group list { optional group element { optional int96 T; } } }";
    let file = file_of::<Int96Type>(column, Int96::from(vec![0, 0, 5_373_484]));
    assert_eq!(read("", &file), r#"v|STRUCT<t TIMESTAMP>[]|{"v":[{"t":"9999-12-31T00:00:00"}]}"#);
    assert!(read("(v STRUCT<other INT, t DATE>[])", &file).ends_with(r#"{"v":[{"other":null,"t":"9999-12-31"}]}"#));
}

#[test]
fn a_map_may_have_any_keys() {
    let mut maps = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    maps.keys().append_slice(&[1, 2]);
    maps.values().extend([Some("x"), None]);
    maps.append(true).unwrap();
    let file = arrow_file_of(Arc::new(maps.finish()));
    assert_eq!(read("", &file), r#"v|MAP<INT, VARCHAR>|{"v":{"1":"x","2":null}}"#);
    assert_eq!(Database::with_stream("a.parquet", "(v VARCHAR)", "", file).rows("FROM s"), [r#"{"1":"x","2":null}"#]);
}

#[test]
fn a_number_is_a_time_only_with_a_unit() {
    let mut db = Database::new();
    db.run("COPY (SELECT 1710510330000 AS v) TO '$DIR/a.parquet'");
    for declared in ["TIMESTAMP", "DATE", "TIME", "INTERVAL"] {
        let create = format!("CREATE STREAM s (v {declared}) WITH (path = '$DIR/a.parquet')");
        db.fails(&create, &format!("BIGINT cannot be read as {declared}"));
    }
    db.run("CREATE STREAM s (v TIMESTAMP) WITH (path = '$DIR/a.parquet', timestamp_unit = 'ms')");
    assert_eq!(db.rows("SELECT * FROM s"), ["2024-03-15T13:45:30"]);
    Database::with_stream("a.csv", "(v INTERVAL)", "", "v\n5\n").fails("FROM s", "\"5\" is not an INTERVAL");
}

#[test]
fn duckdb_s_negative_infinity_is_ours() {
    let file = file_of::<Int32Type>("required int32 v (DATE);", -i32::MAX);
    assert_eq!(read("", &file), r#"v|DATE|{"v":"-infinity"}"#);
}

#[test]
fn a_bad_item_of_a_list_costs_only_its_row() {
    let mut db = Database::new();
    db.run(
        "COPY (VALUES ([1]), ([2, 300]), ([4])) TO '$DIR/a.parquet';
         CREATE STREAM s (column1 TINYINT[]) WITH (path = '$DIR/a.parquet', on_error = 'skip')",
    );
    assert_eq!(db.rows("SELECT * FROM s"), ["[1]", "[4]"]);
}

#[test]
fn uuids_and_intervals_are_written_with_their_annotations_or_refused() {
    let mut db = Database::new();
    let values = "'123e4567-e89b-12d3-a456-426614174000'::UUID AS u, [INTERVAL '14 mons 3 days 1.5 secs', NULL] AS i";
    db.run(&format!("COPY (SELECT {values}) TO '$DIR/a.parquet'"));
    assert_eq!(db.rows("FROM '$DIR/a.parquet'"), db.rows(&format!("SELECT {values}")));
    let file = SerializedFileReader::new(std::fs::File::open(db.path("a.parquet")).unwrap()).unwrap();
    let leaves = file.metadata().file_metadata().schema_descr().columns();
    assert_eq!(leaves[0].logical_type_ref(), Some(&LogicalType::Uuid));
    assert_eq!(leaves[1].converted_type(), ConvertedType::INTERVAL);
    for interval in ["-1 day", "0.0001 seconds", "1200 hours"] {
        db.fails(&format!("COPY (SELECT INTERVAL '{interval}') TO '$DIR/b.parquet'"), "cannot hold the INTERVAL");
    }
}
