//! Reading CSV, JSON Lines and Parquet.

use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::Database;

/// Declares the stream `s` over a file.
fn stream(name: &str, columns: &str, contents: impl AsRef<[u8]>) -> Database {
    let mut db = Database::new();
    db.write(name, contents);
    db.run(&format!("CREATE STREAM s {columns} WITH (path = '$DIR/{name}')"));
    db
}

#[test]
fn a_fraction_is_not_a_bigint() {
    stream("a.json", "(n BIGINT)", "{\"n\":1}\n{\"n\":1.9}")
        .fails("SELECT * FROM s", "a.json, line 2, column \"n\": \"1.9\" is not a BIGINT");
}

#[test]
fn json_loses_no_digit_and_no_character() {
    let mut db = stream("a.json", "(n BIGINT, text VARCHAR)", r#"{"N":9007199254740993,"text":"\uD842\uDFB7"}"#);
    assert_eq!(db.rows("SELECT * FROM s"), ["9007199254740993|\u{20BB7}"]);
}

#[test]
fn a_declared_column_that_no_record_has_is_null_with_a_warning() {
    let mut db = stream("a.json", "(id BIGINT, custmer VARCHAR)", r#"{"id":1,"customer":"Ada"}"#);
    assert!(db.notices().contains("\"custmer\", which reads as NULL; the nearest is \"customer\""));
    assert_eq!(db.rows("SELECT * FROM s"), ["1|NULL"]);
}

#[test]
fn csv_decimals_round_and_quotes_tell_empty_from_null() {
    let mut db = stream("a.csv", "(price DECIMAL(10,2), text VARCHAR)", "2.678,\"\"\n-0.005,\n");
    assert_eq!(db.rows("SELECT * FROM s"), ["2.68|", "-0.01|NULL"]);
}

#[test]
fn quoted_line_breaks_give_the_same_rows_wherever_the_file_is_cut() {
    for padding in 0..24 {
        let rows = "7,\"one\n2,\"\"two\"\"\n\"\n".repeat(25_000);
        let mut db = stream("a.csv", "(n BIGINT, text VARCHAR)", format!("1,{}\n{rows}", "x".repeat(padding + 1)));
        assert_eq!(db.rows("SELECT text, count(*) FROM s WHERE n <> 1 GROUP BY text"), ["one\n2,\"two\"\n|25000"]);
    }
}

#[test]
fn a_bad_value_is_an_error_only_if_its_column_is_read() {
    let mut db = stream("a.csv", "(id BIGINT, total DECIMAL(10,2))", "id,total\n1,2\n2,\"12,5O\"\n");
    assert_eq!(db.number("SELECT sum(id) FROM s"), 3);
    db.fails("SELECT * FROM s", "a.csv, line 3, column \"total\": \"12,5O\" is not a DECIMAL(10,2)");
}

#[test]
fn columns_are_inferred() {
    let expected = ["id|BIGINT|", "zip|VARCHAR|", "share|DOUBLE|", "day|DATE|", "ok|BOOLEAN|"];
    let mut csv = stream("a.csv", "", "ID;zip;share;day;ok\n1;007;1;2024-01-31;true\n2;123;0.5;;false\n");
    assert_eq!(csv.rows("DESCRIBE s"), expected);
    let mut json = stream(
        "a.json",
        "",
        "{\"ID\":1,\"zip\":\"007\",\"share\":1}\n{\"share\":0.5,\"day\":\"2024-01-31\",\"ok\":true}",
    );
    assert_eq!(json.rows("DESCRIBE s"), expected);
}

#[test]
fn the_year_9999_is_read_from_text_and_from_int96() {
    let mut db = stream("a.csv", "(moment TIMESTAMP)", "9999-12-31 00:00:00");
    let schema = Arc::new(parse_message_type("message m { required int96 moment; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    const JULIAN_DAY: u32 = 5_373_484;
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, JULIAN_DAY])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let bytes = file.into_inner().unwrap();
    db.write("a.parquet", &bytes);
    assert_eq!(db.rows("SELECT * FROM s UNION ALL SELECT * FROM '$DIR/a.parquet'"), ["9999-12-31T00:00:00"; 2]);

    db.write("cut.parquet", &bytes[..bytes.len() - 9]);
    db.fails("SELECT * FROM '$DIR/cut.parquet'", "cut.parquet is damaged");
}

#[test]
fn a_missing_file_suggests_its_neighbour() {
    stream("orders.csv", "", "id\n1\n").fails("SELECT * FROM '$DIR/order.csv'", "did you mean `orders.csv`?");
}
