//! Tells whether two CREATE statements say the same.

use std::hash::Hasher;

use twox_hash::XxHash64;

use super::{Lexeme, lex};

/// It is the same whatever the white space, the comments, the case of unquoted words, and IF NOT EXISTS.
pub fn digest(sql: &str) -> u64 {
    let mut tokens: Vec<String> = Vec::new();
    for (lexeme, range) in lex(sql) {
        let text = &sql[range];
        match lexeme {
            Lexeme::Comment if !text.starts_with("/*+") => {}
            Lexeme::Space | Lexeme::Semicolon => {}
            Lexeme::Word => tokens.push(text.to_ascii_lowercase()),
            _ => tokens.push(text.to_owned()),
        }
    }
    if let Some(at) = tokens.windows(3).position(|words| words == ["if", "not", "exists"]) {
        tokens.drain(at..at + 3);
    }
    let mut hasher = XxHash64::with_seed(0);
    for token in tokens {
        hasher.write(token.as_bytes());
        hasher.write(&[0xff]);
    }
    hasher.finish()
}
