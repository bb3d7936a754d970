//! The options `quote` and `escape`.

use crate::support::Database;

#[test]
fn each_way_of_quoting_is_read() {
    let cases = [
        (", quote = ''", "1\t\"Go on,\" she said\n2\t\"x\"\n", ["\"Go on,\" she said", "\"x\""]),
        (", quote = ''''", "1\t'it''s\ta'\n2\t\"x\n", ["it's\ta", "\"x"]),
        (r", escape = '\'", "1\t\"a \\\"b\\\"\t\\\\\"\n2\t\"C:\\dir \"\"\"\n", ["a \"b\"\t\\", "C:\\dir \""]),
        (r", quote = '', escape = '\'", "1\ta\\\tb\\\nc\\\\\n2\td\\", ["a\tb\nc\\", "d\\"]),
    ];
    for (options, rows, expected) in cases {
        for columns in ["", "(id INT, note VARCHAR)"] {
            let mut db = Database::with_stream("a.tsv", columns, options, format!("id\tnote\n{rows}"));
            assert_eq!(db.rows("SELECT note FROM s"), expected, "{options}");
        }
    }
    Database::with_stream("a.tsv", "", "", format!("id\tnote\n{}", cases[0].1)).fails("SELECT * FROM s", "quote = ''");
}

#[test]
fn what_is_written_with_the_options_reads_back_with_them_wherever_the_file_is_cut() {
    let mut db = Database::new();
    let mut text = String::from("n,text\n");
    for n in 0..30_000 {
        text += &format!("{n},\"a,'\"\"\\\n{}\\\"\n", "\\".repeat(n % 3));
    }
    db.write("in.csv", text);
    let summary = |db: &mut Database, from: &str| db.sorted(&format!("SELECT text, sum(n) FROM {from} GROUP BY text"));
    let expected = summary(&mut db, "'$DIR/in.csv'");
    for (number, options) in ["quote = ''''", r"escape = '\'", r"quote = '', escape = '\'"].into_iter().enumerate() {
        db.run(&format!(
            "COPY (FROM '$DIR/in.csv') TO '$DIR/out.csv' WITH ({options});
             CREATE STREAM s{number} WITH (path = '$DIR/out.csv', {options})"
        ));
        assert_eq!(summary(&mut db, &format!("s{number}")), expected, "{options}");
    }
    db.fails("COPY (SELECT 'a,b') TO '$DIR/out.csv' WITH (quote = '')", "holds the delimiter");
    db.fails("COPY (SELECT 1) TO '$DIR/out.csv' WITH (quote = ',')", "`quote` cannot be");
}
