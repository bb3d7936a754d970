//! Files as people save them give the same rows as a clean one, or an error that names the remedy.

use crate::support::Database;

const COLUMNS: &str = "(code BIGINT, city VARCHAR, amount DECIMAL(10,2), due DATE)";
const CLEAN: &str =
    "code,city,amount,due\n10,Malmö,4321.75,2023-01-31\n20,\"Nice, Côte\",0.5,2023-06-07\n30,Évry,,2023-11-20\n";
const ROWS: [&str; 3] = ["10|Malmö|4321.75|2023-01-31", "20|Nice, Côte|0.50|2023-06-07", "30|Évry|NULL|2023-11-20"];

fn replaced(pairs: &[(&str, &str)]) -> String {
    pairs.iter().fold(CLEAN.to_owned(), |text, (old, new)| text.replace(old, new))
}

fn with_delimiter(text: &str, delimiter: &str) -> String {
    text.replace(',', delimiter).replace(&format!("\"Nice{delimiter} Côte\""), "Nice, Côte")
}

#[track_caller]
fn assert_reads_cleanly(name: &str, contents: &[u8]) {
    let shown = String::from_utf8_lossy(contents);
    let mut db = Database::with_stream(name, COLUMNS, "", contents);
    assert_eq!(db.rows("SELECT * FROM s"), ROWS, "{shown}");
    let inferred = format!("SELECT code + 0, city, CAST(amount + 0 AS DECIMAL(10,2)), due + 0 FROM '$DIR/{name}'");
    assert_eq!(db.rows(&inferred), ROWS, "inferred: {shown}");
}

#[test]
fn layouts() {
    let layouts = [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r") + "\n",
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace("\n20", "\n\n,,,\n  \n20") + "\n\n",
        CLEAN.replace(',', ", ").replace(",  Côte", ", Côte"),
        with_delimiter(CLEAN, ";"),
        with_delimiter(CLEAN, "\t"),
        with_delimiter(CLEAN, "|"),
        format!("sep=;\n{}", with_delimiter(CLEAN, ";")),
        format!("Invoices due\nExported on Monday, by hand\n\n{CLEAN}"),
        format!("Invoices due,,,\n,,,\n{CLEAN}"),
        "DUE, Amount ,CODE,City\n2023-01-31,4321.75,10,Malmö\n2023-06-07,.5,20,\"Nice, Côte\"\n2023-11-20,NULL,30,Évry"
            .into(),
    ];
    layouts.iter().for_each(|text| assert_reads_cleanly("a.csv", text.as_bytes()));
}

#[test]
fn encodings() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{CLEAN}");
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    let encoded = [
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        marked.into_bytes(),
        latin,
    ];
    encoded.iter().for_each(|bytes| assert_reads_cleanly("a.csv", bytes));
}

#[test]
fn windows_1252_is_noticed_late_in_a_file_and_is_reported() {
    let mut db = Database::with_stream(
        "a.csv",
        "(city VARCHAR)",
        "",
        [&b"plain\n".repeat(100_000)[..], b"\x80 caf\xe9\n"].concat(),
    );
    assert_eq!(db.rows("SELECT * FROM s WHERE city <> 'plain'"), ["€ café"]);
    assert!(db.notices().contains("read as Windows-1252"));
    let mut named = Database::with_stream("a.csv", "(city VARCHAR)", ", encoding = 'koi8-r'", b"\xed\xc9\xd2");
    assert_eq!(named.rows("SELECT * FROM s"), ["Мир"]);
    Database::with_stream("a.csv", "(city VARCHAR)", "", b"caf\xc3\xa9\ncaf\xe9\n")
        .fails("SELECT * FROM s", "line 2, column \"city\": the text is not UTF-8");
}

#[test]
fn numbers_and_dates() {
    let dated = |[a, b, c]: [&str; 3]| replaced(&[("2023-01-31", a), ("2023-06-07", b), ("2023-11-20", c)]);
    let continental = |amount: &str| with_delimiter(CLEAN, ";").replace("4321.75", amount).replace("0.5", "0,5");
    let spellings = [
        replaced(&[("4321.75", "\"4,321.75\"")]),
        replaced(&[("4321.75", "\"4321,75\""), ("0.5", "\"0,500\"")]),
        replaced(&[("4321.75", "4'321.75")]),
        continental("4.321,75"),
        continental("4\u{a0}321,75"),
        dated(["1/31/2023", "6/7/2023", "11/20/2023"]),
        dated(["31/01/2023", "07/06/2023", "20/11/2023"]),
        dated(["31.1.2023", "7.6.2023", "20.11.2023"]),
        dated(["2023/01/31", "2023/06/07", "2023/11/20"]),
        dated(["31-Jan-2023", "7 June 2023", "\"Nov 20, 2023\""]),
    ];
    spellings.iter().for_each(|text| assert_reads_cleanly("a.csv", text.as_bytes()));
}

#[test]
fn json_layouts() {
    let objects = [
        r#"{"Code": 10, "city": "Malm\u00f6", "amount": 4321.75, "due": "2023-01-31", "note": "}],{"}"#,
        r#"{"Code": "20", "city": "Nice, Côte", "amount": "0.5", "due": "2023-06-07"}"#,
        r#"{"Code": 30, "city": "Évry", "due": "2023-11-20"}"#,
    ];
    let spread = objects.map(|object| object.replacen('{', "{\n  ", 1).replace(", \"", ",\n  \""));
    for text in [
        objects.join("\r\n\r\n"),
        format!("[{}]", objects.join(",")),
        format!("[\n{}\n]\n", spread.join(",\n")),
        spread.join("\n"),
    ] {
        assert_reads_cleanly("a.json", text.as_bytes());
    }
}

#[test]
fn a_long_json_array_gives_every_item_and_one_that_is_cut_short_is_an_error() {
    let items: Vec<String> = (0..80_000).map(|n| format!("{{\"n\":{n}}}")).collect();
    let whole = format!("[{}]", items.join(","));
    assert_eq!(
        Database::with_stream("a.json", "", "", &whole).rows("SELECT count(*), sum(n) FROM s"),
        ["80000|3199960000"]
    );
    for cut in [1, 2, 12] {
        Database::with_stream("a.json", "", "", &whole[..whole.len() - cut]).fails("SELECT count(*) FROM s", "a.json");
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_the_option_that_settles_it() {
    let cases = [
        ("(a DATE)", "a\n03/04/2024\n", "date_format", "'DD/MM/YYYY'", "2024-04-03"),
        ("(a DATE)", "a\n03/04/2024\n", "date_format", "'%m/%d/%Y'", "2024-03-04"),
        ("(a DOUBLE, b INT)", "a;b\n1.250;1\n", "decimal_separator", "','", "1250"),
        ("(a DOUBLE, b INT)", "a,b\n\"1,250\",1\n", "decimal_separator", "','", "1.25"),
    ];
    for (columns, text, option, value, expected) in cases {
        for columns in [columns, ""] {
            let error = Database::with_stream("a.csv", columns, ", on_error = 'skip'", text).error("SELECT a FROM s");
            assert!(error.contains("line 2") && error.contains("ambiguous") && error.contains(option), "{error}");
            let mut settled = Database::with_stream("a.csv", columns, &format!(", {option} = {value}"), text);
            assert_eq!(settled.rows("SELECT a FROM s")[0].trim_end_matches(".0"), expected);
        }
    }
    Database::with_stream("a.csv", "(a DATE)", "", "a\n3/15/24\n").fails("SELECT * FROM s", "date_format");
}

#[test]
fn evidence_can_come_late_or_from_another_column() {
    let mut late = Database::with_stream("a.csv", "(a DATE)", "", "1/2/2024\n".repeat(100_000) + "1/13/2024\n");
    assert_eq!(late.sorted("SELECT DISTINCT a FROM s"), ["2024-01-02", "2024-01-13"]);
    let mut beside = Database::with_stream("a.csv", "", "", "a;b;c;d\n1/2/2024;13/2/2024;1.250;0,5\n");
    assert_eq!(beside.rows("SELECT a, c FROM s"), ["2024-02-01|1250"]);
}

#[test]
fn inference_keeps_identifiers_as_text_and_refuses_one_that_comes_late() {
    let text = "zip,id,phone\n007,12345678901234567890,612 345 678\n123,1,+4712345678\n";
    assert_eq!(
        Database::with_stream("a.csv", "", "", text).rows("SELECT * FROM s"),
        ["007|12345678901234567890|612 345 678", "123|1|+4712345678"]
    );
    let mut late = Database::with_stream("a.csv", "", "", format!("zip\n{}007\n", "123\n".repeat(200_000)));
    late.fails("SELECT * FROM s", "line 200002, column \"zip\": \"007\" is not a BIGINT");
}

#[test]
fn rows_are_not_mistaken_for_titles_or_headers() {
    let mut bare = Database::with_stream("a.csv", "(kind VARCHAR, note VARCHAR)", "", "x,y\nkind,z\n");
    assert_eq!(bare.rows("SELECT * FROM s"), ["x|y", "kind|z"]);
    assert_eq!(
        Database::with_stream("a.csv", "", "", "1,,\n2,a,b\n").rows("SELECT * FROM s"),
        ["1|NULL|NULL", "2|a|b"]
    );
    assert_eq!(Database::with_stream("a.csv", "", "", "price\n1,5\n2,25\n").rows("SELECT * FROM s"), ["1.5", "2.25"]);
    let ragged = "name,city\nx,rome\ny,oslo,no\nz,bern,ch\nw,riga,lv\n";
    Database::with_stream("a.csv", "", "", ragged).fails("SELECT * FROM s", "line 3: 3 fields, instead of 2");
    let mut years = Database::with_stream("a.csv", "", "", "country,2023,2024\nde,1.5,2\n");
    assert_eq!(years.rows("SELECT country, \"2024\" FROM s"), ["de|2"]);
    let mut kept = Database::with_stream("a.csv", "", ", skip_blank_rows = false", "a,b\n1,2\n,\n");
    assert_eq!(kept.rows("SELECT * FROM s"), ["1|2", "NULL|NULL"]);
}

#[test]
fn a_header_that_names_other_columns_does_not_pass_for_a_row_in_silence() {
    let mut db = Database::with_stream("in/a.csv", "(who VARCHAR, place VARCHAR)", "", "name,city\nx,y\n");
    db.run("SELECT * FROM s");
    assert!(db.notices().contains("header = true or false"));
    db.write("in/b.csv", "town,person\ny,x\n");
    db.fails("SELECT * FROM '$DIR/in'", "the header of in/b.csv has none of");
}

#[test]
fn no_number_is_changed_in_silence() {
    let text = "a,b,c\n9007199254740993,123456789012345678.25,9007199254740993\n1.5,1,1\n";
    let mut db = Database::with_stream("a.csv", "", "", text);
    assert_eq!(
        db.rows("SELECT a::VARCHAR, b::VARCHAR, c + 1 FROM s")[0],
        "9007199254740993|123456789012345678.25|9007199254740994"
    );
    let mut lists = Database::with_stream("a.csv", "", "", "tags,address,w\n\"1,2\",192.168.100.200,1.250\n");
    assert_eq!(lists.rows("SELECT address, w FROM s"), ["192.168.100.200|1.25"]);
    assert!(lists.notices().contains("if it holds lists"));
    let late_comma = format!("n\tm\n{}1.250,50\t1\n", "1.250\t1\n".repeat(1500));
    Database::with_stream("a.tsv", "(n DOUBLE, m INT)", "", late_comma).fails("SELECT * FROM s", "decimal_separator");
}

#[test]
fn a_repeated_header_and_an_accounting_zero_are_read() {
    let mut db = Database::new();
    db.write("a.csv", "a,a\n1,\" $ 1,200.50 \"\n2,\" $ -   \"\n3,\" $ (3.00)\"\n");
    assert_eq!(db.rows("SELECT a, a_2 FROM '$DIR/a.csv' ORDER BY a"), ["1|1200.5", "2|0.0", "3|-3.0"]);
}
