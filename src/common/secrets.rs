//! Hides the secrets in SQL, wherever SQL is shown or kept.

/// An option whose name has one of these in it holds a secret.
const SECRET_NAMES: [&str; 7] =
    ["password", "secret", "passphrase", "jaas", "key.pem", "user.info", "oauthbearer.config"];

/// The ends of the names of SASL's options that hold none.
const OPEN_LOGIN_NAMES: [&str; 8] = [
    "mechanism",
    "mechanisms",
    "username",
    "oauthbearer.method",
    "oauthbearer.token.endpoint.url",
    "oauthbearer.client.id",
    "oauthbearer.scope",
    "oauthbearer.extensions",
];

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
        let hidden = if is_secret(&name) {
            0..length
        } else {
            password_in_url(text, name.contains("registry")).unwrap_or_default()
        };
        let is_variable = text[hidden.clone()]
            .strip_prefix("${")
            .is_some_and(|name| name.find('}') == Some(name.len().wrapping_sub(1)));
        shown.extend([before, "=", spaces, &value[..quote + hidden.start]]);
        shown.extend(text[hidden.clone()].chars().map(|c| if is_variable || c == '\n' { c } else { '*' }));
        rest = &value[quote + hidden.end..];
    }
    shown + rest
}

/// Whether an option's value is a secret or has one in it, other than by naming an environment variable.
pub fn is_in_the_clear(key: &str, value: &str) -> bool {
    let option = format!("'{key}' = '{}'", value.replace('\'', "''"));
    masked(&option) != option
}

/// A misspelt name hides its value too.
fn is_secret(name: &str) -> bool {
    let is_login = name.contains("sasl.") && !OPEN_LOGIN_NAMES.iter().any(|part| name.ends_with(part));
    is_login || SECRET_NAMES.iter().any(|word| name.contains('.') && name.contains(word) || name.ends_with(word))
}

/// The length of a value's opening quote, and of its text.
fn value_extent(value: &str) -> (usize, usize) {
    let Some(quote) = value.chars().next().filter(|c| ['\'', '"'].contains(c)) else {
        return (0, value.find([',', ')', ';', '\n', ' ']).unwrap_or(value.len()));
    };
    let (text, mut end) = (&value[1..], 0);
    while let Some(found) = text[end..].find(quote) {
        // A quote that more text follows at once was meant to be part of the value.
        match text[end + found + 1..].chars().next() {
            Some(next) if next == quote => end += found + 2,
            Some(next) if !next.is_whitespace() && !",);:".contains(next) => end += found + 1,
            _ => return (1, end + found),
        }
    }
    (1, text.len())
}

fn password_in_url(text: &str, is_surely_url: bool) -> Option<std::ops::Range<usize>> {
    let user = text.find("://").map(|at| at + 3).or(is_surely_url.then_some(0))?;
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
            ("'kafka.sasl.pasword' = 'it's', a = 1", "'kafka.sasl.pasword' = '****', a = 1"),
            ("schema_registry = 'me:word@host'", "schema_registry = 'me:****@host'"),
            ("password = 'never closed", "password = '************"),
            ("'kafka.sasl.password' = '${WORD}'", "'kafka.sasl.password' = '${WORD}'"),
            ("WHERE a = 'é' AND b >= 2", "WHERE a = 'é' AND b >= 2"),
        ];
        for (sql, shown) in cases {
            assert_eq!(masked(sql), shown);
        }
    }
}
