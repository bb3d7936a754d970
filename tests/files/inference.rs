//! An inferred type changes no value, and what could be read in two ways is refused.

use crate::support::Database;

fn inferred(name: &str, contents: &str) -> Database {
    Database::with_stream(name, "", "", contents)
}

#[track_caller]
fn refusal(contents: &str) -> String {
    let mut db = Database::new();
    db.write("a.csv", contents);
    db.error("SELECT * FROM '$DIR/a.csv'")
}

#[test]
fn a_word_for_no_value_is_null_among_numbers_and_dates_with_a_warning() {
    let mut db = inferred("a.csv", "n,day,code\n9,2024-01-02,NA\nn/a,-,DE\n10,#N/A,-\n");
    assert!(db.notices().contains("\"n\" is BIGINT, so \"n/a\" is read as NULL"));
    assert_eq!(db.rows("SELECT max(n), max(day), count(code) FROM s"), ["10|2024-01-02|3"]);
    assert_eq!(inferred("a.json", "{\"n\":9}\n{\"n\":\"n/a\"}\n{\"n\":10}").rows("SELECT max(n) FROM s"), ["10"]);
    Database::with_stream("a.csv", "(n INT)", "", "n\n9\nn/a\n").fails("SELECT * FROM s", "null = 'n/a'");
}

#[test]
fn amounts_are_numbers_unless_their_currencies_differ() {
    let text = "id,total\n1,$8.50\n2,(3.25)\n3,10\n4,\"-$1,250.00\"\n5,($2)\n6,4.50-\n";
    assert_eq!(
        inferred("a.csv", text).rows("SELECT total FROM s"),
        ["8.5", "-3.25", "10.0", "-1250.0", "-2.0", "-4.5"]
    );
    let mut declared = Database::with_stream("a.csv", "(total DECIMAL(8,2))", "", "id;total\n1;8,50 €\n2;1.000,00 €\n");
    assert_eq!(declared.rows("SELECT sum(total) FROM s"), ["1008.50"]);
    let mixed = "total\n$5\n€7\n";
    let mut text = inferred("a.csv", mixed);
    assert!(text.notices().contains("several currencies"));
    assert_eq!(text.rows("SELECT * FROM s"), ["$5", "€7"]);
    Database::with_stream("a.csv", "(total INT)", "", mixed).fails("SELECT * FROM s", "\"€7\" is not an INT");
    assert_eq!(inferred("a.csv", "note\n(1)\n(2)\n").rows("SELECT * FROM s"), ["(1)", "(2)"]);
}

#[test]
fn other_text_among_numbers_is_named() {
    assert!(refusal("id,x\n1,9.5\n2,12.5O\n3,10.5\n").contains("line 3, column \"x\": \"12.5O\" is not a DOUBLE"));
    assert!(refusal("id,x\n1,9.5\n2,7.2S\n").contains("\"7.2S\" is not a DOUBLE"));
    let mut codes = inferred("a.csv", "id,house\n1,9\n2,12a\n3,10\n");
    assert!(codes.notices().contains("\"12a\" is among its numbers"));
    assert_eq!(codes.rows("SELECT house FROM s"), ["9", "12a", "10"]);
    assert_eq!(inferred("a.csv", "v\n1.2\n1.10\n1.2.1\n").rows("SELECT * FROM s"), ["1.2", "1.10", "1.2.1"]);
}

#[test]
fn nan_and_infinity_are_values() {
    assert_eq!(inferred("a.csv", "x\nNaN\n10.5\n+9.5\ninf\n").rows("SELECT min(x), max(x) FROM s"), ["9.5|NaN"]);
    let mut python = inferred("a.json", "{\"caf\\u00e9\":NaN,\"l\":[-Infinity]}\n{\"caf\\u00e9\":1.5,\"l\":[2]}\n");
    assert_eq!(python.rows("SELECT * FROM s"), ["NaN|[-inf]", "1.5|[2.0]"]);
    assert_eq!(inferred("a.csv", "d\n2024-01-01\ninfinity\n").rows("DESCRIBE s"), ["d|DATE|"]);
}

#[test]
fn a_long_amount_keeps_its_digits_or_else_is_refused() {
    let shown = "SELECT CAST(x AS VARCHAR) FROM s";
    assert_eq!(inferred("a.csv", "x\n99999999999999.99\n1.5\n").rows(shown), ["99999999999999.99", "1.5"]);
    assert_eq!(inferred("a.json", "{\"x\":99999999999999.99}\n{\"x\":2}").rows(shown), ["99999999999999.99", "2"]);
    assert_eq!(inferred("a.csv", "x\n0.30000000000000004\n0.10000000000000001\n").rows("DESCRIBE s"), ["x|DOUBLE|"]);
    for late in ["99999999999999.99", "9007199254740993"] {
        let mut db = inferred("a.csv", &format!("x\n{}{late}\n", "1.5\n".repeat(100_000)));
        db.fails("SELECT max(x) FROM s", &format!("line 100002, column \"x\": \"{late}\" is not a DOUBLE"));
    }
}

#[test]
fn a_point_marks_thousands_where_another_column_shows_it_and_is_otherwise_doubted() {
    let mut sure = inferred("a.tsv", "price\tqty\n1.299,00\t1.500\n3,75\t12\n");
    assert_eq!(sure.rows("SELECT sum(qty) FROM s"), ["1512"]);
    for text in ["price\tqty\n3,75\t1.501\n", "id\tqty\n1\t1.500\n2\t12\n"] {
        inferred("a.tsv", text).fails("SELECT qty FROM s", "decimal_separator");
    }
    assert_eq!(inferred("a.tsv", "id\tw\n1\t1.500\n2\t2.125\n").rows("SELECT w FROM s"), ["1.5", "2.125"]);
}

#[test]
fn a_doubtful_header_is_refused() {
    assert_eq!(inferred("a.csv", "101,n/a,2024-01-01\n102,12,2024-01-02\n").number("SELECT count(*) FROM s"), 2);
    assert!(refusal("101,open,2024-01-01\n102,12,2024-01-02\n").contains("header = true"));
    assert!(refusal("007,ada\n123,bob\n").contains("header = true"));
    assert!(refusal("ada,rome\nbob,oslo\ncy,rome\n").contains("could be a header or a row"));
    assert!(refusal("Sales,March\nday,amount\n2024-03-01,2.5\n").contains("skip_rows"));
    assert_eq!(inferred("a.csv", "name,0,1,2\nx,5,6,8\n").rows("SELECT name, \"2\" FROM s"), ["x|8"]);
}

#[test]
fn a_title_may_have_a_comma() {
    for columns in ["", "(day DATE, amount DOUBLE)"] {
        let mut db = Database::with_stream("a.csv", columns, "", "Sales, March\nday,amount\n2024-03-01,2.5\n");
        assert_eq!(db.rows("SELECT day, amount FROM s"), ["2024-03-01|2.5"]);
    }
}

#[test]
fn a_file_named_as_tsv_has_tabs() {
    assert_eq!(inferred("a.tsv", "town\tlat,lon\nUlm\t48.4,9.99\n").rows("SELECT * FROM s"), ["Ulm|48.4,9.99"]);
    let mut single = inferred("a.TSV", "lat,lon\n48.4,9.99\n");
    assert_eq!(single.rows("SELECT * FROM s"), ["48.4,9.99"]);
    assert!(single.notices().contains("has no tab"));
    assert_eq!(Database::with_stream("a.tsv", "(a INT, b INT)", "", "1,2\n").rows("SELECT * FROM s"), ["1|2"]);
}

#[test]
fn a_legacy_encoding_is_guessed() {
    let cases = [
        (encoding_rs::WINDOWS_1251, "Санкт-Петербург и Москва"),
        (encoding_rs::SHIFT_JIS, "東京都のこんにちは"),
        (encoding_rs::WINDOWS_1253, "Αθήνα και Θεσσαλονίκη"),
    ];
    let western =
        ["Zoë", "£5 each", "20°C", "it’s “so”", "São Paulo", "Tromsø", "è", "Crème", "Niccolò", "Þórður", "5 µm ½"];
    for (encoding, text) in cases.into_iter().chain(western.map(|text| (encoding_rs::WINDOWS_1252, text))) {
        let mut db = Database::with_stream("a.csv", "", "", encoding.encode(&format!("id,text\n1,{text}\n")).0);
        assert_eq!(db.rows("SELECT text FROM s"), [text]);
        assert!(db.notices().contains("is not UTF-8"));
    }
}

#[test]
fn a_database_s_mark_for_null_is_warned_of_in_a_column_of_text() {
    let mut db = inferred("a.tsv", "n\tnote\n1\tfine\n\\N\t\\N\n");
    assert!(db.notices().contains("\"note\" is text, so its \\N is kept as text"));
    let mut db = Database::with_stream("a.tsv", "", ", null = '\\N'", "n\tnote\n1\tfine\n\\N\t\\N\n");
    assert_eq!(db.rows("SELECT count(n), count(note) FROM s"), ["1|1"]);
}
