//! A command line that clap has refused.

use std::ffi::OsString;

use clap::ValueEnum;

use super::args::Format;
use super::words::one_line;

/// The `--format` that was asked for. Clap stops at the first error, which may come before it.
pub(super) fn format(words: impl Iterator<Item = OsString>) -> Format {
    let mut words = words.take_while(|word| word != "--");
    while let Some(word) = words.next() {
        let value = match word.to_str().and_then(|word| word.strip_prefix("--format")) {
            Some("") => words.next(),
            rest => rest.and_then(|rest| rest.strip_prefix('=')).map(Into::into),
        };
        if let Some(format) = value.and_then(|it| Format::from_str(it.to_str()?, false).ok()) {
            return format;
        }
    }
    Format::Text
}

/// The error and its tips on one line, without the usage that follows them.
pub(super) fn message(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = (text.trim_start_matches("error: ").split("\n\n"))
        .take_while(|it| !it.starts_with("Usage:") && !it.starts_with("For more information"))
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    one_line(&Vec::from_iter(paragraphs).join("; "))
}
