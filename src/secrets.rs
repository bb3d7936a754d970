//! Hides the secrets in SQL, wherever SQL is shown or kept.

/// An option whose name has one of these in it holds a secret.
const SECRET_NAMES: [&str; 7] =
    ["password", "secret", "passphrase", "jaas", "key.pem", "user.info", "oauthbearer.config"];

/// The same text with a star for each character of a secret option's value, and of a password in a URL.
/// A value that only names an environment variable is left as it is.
pub fn masked(sql: &str) -> String {
    let (mut shown, mut rest) = (String::new(), sql);
    while let Some(equals) = rest.find('=') {
        let (before, after) = (&rest[..equals], &rest[equals + 1..]);
        let name = before.trim_end().trim_end_matches(['\'', '"', '`']);
        let name =
            name.rsplit(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).next().unwrap_or_default().to_lowercase();
        let (spaces, value) = after.split_at(after.len() - after.trim_start().len());
        let (quote, length) = value_extent(value);
        let text = &value[quote..quote + length];
        let is_secret = name.contains('.') && SECRET_NAMES.iter().any(|word| name.contains(word))
            || SECRET_NAMES.iter().any(|word| name.ends_with(word));
        let hidden = if is_secret { 0..length } else { password_in_url(text).unwrap_or_default() };
        let is_variable = text[hidden.clone()]
            .strip_prefix("${")
            .is_some_and(|name| name.find('}') == Some(name.len().wrapping_sub(1)));
        shown.extend([before, "=", spaces, &value[..quote + hidden.start]]);
        shown.extend(text[hidden.clone()].chars().map(|c| if is_variable || c == '\n' { c } else { '*' }));
        rest = &value[quote + hidden.end..];
    }
    shown + rest
}

/// The length of a value's opening quote, and of its text.
fn value_extent(value: &str) -> (usize, usize) {
    let Some(quote) = value.chars().next().filter(|c| ['\'', '"'].contains(c)) else {
        return (0, value.find([',', ')', ';', '\n', ' ']).unwrap_or(value.len()));
    };
    let (text, mut end) = (&value[1..], 0);
    while let Some(found) = text[end..].find(quote) {
        if !text[end + found + 1..].starts_with(quote) {
            return (1, end + found);
        }
        end += found + 2;
    }
    (1, text.len())
}

fn password_in_url(text: &str) -> Option<std::ops::Range<usize>> {
    let user = text.find("://")? + 3;
    let end = user + text[user..].rfind('@')?;
    Some(user + text[user..end].find(':')? + 1..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_starred_and_nothing_else_changes() {
        let cases = [
            ("('kafka.sasl.password' = 'a''b=c', topic = 't')", "('kafka.sasl.password' = '******', topic = 't')"),
            ("(kafka.ssl.key.PASSWORD=word)", "(kafka.ssl.key.PASSWORD=****)"),
            ("schema_registry = 'https://me:p@ss@host:1'", "schema_registry = 'https://me:****@host:1'"),
            ("password = 'never closed", "password = '************"),
            ("'kafka.sasl.password' = '${WORD}'", "'kafka.sasl.password' = '${WORD}'"),
            ("WHERE a = 'é' AND b >= 2", "WHERE a = 'é' AND b >= 2"),
        ];
        for (sql, shown) in cases {
            assert_eq!(masked(sql), shown);
        }
    }
}
