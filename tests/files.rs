//! Reading CSV, JSON Lines and Parquet.

mod inference;
mod limits;
mod parquet_values;
mod quoting;
mod several;
mod syncing;

use std::io::Write;
use std::sync::Arc;

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::{Database, run};

/// Declares the stream `s` over a file.
fn stream(name: &str, columns: &str, contents: impl AsRef<[u8]>) -> Database {
    Database::with_stream(name, columns, "", contents)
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

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_folder_is_read_in_the_order_of_its_names_and_each_file_by_its_own_header() {
    let mut db = Database::new();
    db.write("in/part-10.csv.zst", zstd::encode_all(&b"name;id\nd;4.5\n"[..], 0).unwrap());
    db.write("in/part-2.csv.gz", [gzipped("id,name\n2,b\n"), gzipped("3,c\n")].concat());
    db.write("in/part-1.csv", "id,name\n1,a");
    db.write("in/year=2024/empty.csv", "");
    db.write("in/.unfinished.csv", "id,name\n9,x\n");
    db.write("in/_SUCCESS", "done");
    db.write("in/README.md", "About these files");
    assert_eq!(db.rows("SELECT * FROM '$DIR/in'"), ["1.0|a", "2.0|b", "3.0|c", "4.5|d"]);
    assert!(db.notices().contains("passed over in/README.md"));
    assert_eq!(db.rows("SELECT * FROM '$DIR/i?/part-[12].csv*'"), ["1|a", "2|b", "3|c"]);
    db.fails("SELECT * FROM '$DIR/in/*.json'", "no file matches in/*.json");
    db.write("in/part-3.csv", "id,title\n5,e\n");
    assert_eq!(db.rows("SELECT * FROM '$DIR/in' WHERE id > 4"), ["5.0|NULL|e", "4.5|d|NULL"]);
}

#[test]
fn a_compressed_file_that_is_cut_short_is_an_error() {
    let text: String = (0..200_000).map(|n| format!("{n}\n")).collect();
    for (name, whole) in [("a.csv.gz", gzipped(&text)), ("a.csv.zst", zstd::encode_all(text.as_bytes(), 0).unwrap())] {
        let mut db = Database::with_stream(name, "(n BIGINT)", ", on_error = 'skip'", &whole[..whole.len() - 20]);
        db.fails("SELECT count(*) FROM s", &format!("{name}: its compressed data is damaged or cut short"));
    }
}

#[test]
fn standard_input_is_read_once() {
    let sum = |script: &str, input: &str| run(&["--format", "csv", "-c", script], input);
    let many: String = (0..100_000).map(|n| format!("{n},x\n")).collect();
    assert_eq!(sum("SELECT sum(n) AS n FROM '-'", &format!("n,text\n{many}")).output(), "n\n4999950000\n");
    assert_eq!(sum("SELECT * FROM '-'", "{\"n\":1}").output(), "n\n1\n");
    let twice =
        sum("CREATE STREAM s (n INT) WITH (path = '-', format = 'csv'); SELECT * FROM s; SELECT * FROM s", "7\n");
    assert!(twice.stdout == "n\n7\n" && twice.stderr.contains("can be read only once"), "{twice:?}");
    assert!(run(&[], "SELECT * FROM '-';").stderr.contains("standard input holds the SQL"));
}

#[test]
fn nested_fields_can_be_selected_and_joined_on() {
    let orders = r#"{"id":1,"Customer":{"ID":7,"address":{"city":"Oslo"}},"items":[{"sku":"a","n":2},{"sku":"b"}]}
                    {"id":2,"Customer":null,"items":[]}"#;
    let mut db = stream("orders.json", "", orders);
    let columns = [
        "id|BIGINT|",
        "customer|STRUCT<id BIGINT, address STRUCT<city VARCHAR>>|",
        "items|STRUCT<sku VARCHAR, n BIGINT>[]|",
    ];
    assert_eq!(db.rows("DESCRIBE s"), columns);
    db.run("CREATE TABLE people (id BIGINT, name VARCHAR); INSERT INTO people VALUES (7, 'seven')");
    let joined = "SELECT name, customer.address.city, s.items[2].sku FROM s JOIN people p ON p.id = s.customer.id";
    assert_eq!(db.rows(joined), ["seven|Oslo|b"]);
    assert_eq!(db.rows("SELECT city FROM (SELECT customer.address.city FROM s) t"), ["Oslo", "NULL"]);
    db.run("CREATE STREAM typed (customer STRUCT<id DATE>, items VARCHAR) WITH (path = '$DIR/orders.json')");
    assert_eq!(db.rows("SELECT items FROM typed")[1], "[]");
    db.fails("SELECT * FROM typed", "orders.json, line 1, column \"customer\"");
}

#[test]
fn fields_that_differ_only_in_case_are_kept_apart() {
    let record = r#"{"e":"trade","E":1,"T":2,"t":3}"#;
    assert_eq!(stream("a.json", "", record).rows(r#"SELECT e, "E", "T", t FROM s"#), ["trade|1|2|3"]);
    assert_eq!(stream("a.json", "(e VARCHAR, t INT)", record).rows("SELECT * FROM s"), ["trade|3"]);
    assert_eq!(stream("a.json", r#"(e VARCHAR, "E" INT)"#, r#"{"E":1}"#).rows("SELECT e FROM s"), ["NULL"]);
    assert_eq!(stream("a.csv", "", "Name,name\nx,y\n").rows("SELECT * FROM s"), ["x|y"]);
}

#[test]
fn a_parquet_file_that_is_replaced_while_it_is_read_is_an_error() {
    let mut db = Database::new();
    db.write("n.csv", "1\n".repeat(100_000));
    let copy = "COPY (SELECT * FROM '$DIR/n.csv') TO '$DIR/a.parquet'";
    db.run(&format!("{copy}; CREATE STREAM s WITH (path = '$DIR/a.parquet', rate = 20000)"));
    let mut rows = db.start("SELECT * FROM s");
    std::fs::copy(db.path("a.parquet"), db.path("b.parquet")).unwrap();
    std::fs::rename(db.path("b.parquet"), db.path("a.parquet")).unwrap();
    assert!(rows.find_map(Result::err).unwrap().message().contains("changed while it was being read"));
}
