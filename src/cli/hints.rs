//! The library's errors name config keys. On the command line, each gets its flag beside it.

use clap::{Args, Command};
use regex::{Captures, Regex};

use super::settings::{DecodingArgs, ModelArgs};
use crate::text::WrongEncoding;

/// Turns "use `dtype: fp32`" into "use `dtype: fp32` (--dtype fp32)", and "raise `max_seq_len`"
/// into "raise `max_seq_len` (--max-seq-len)".
pub fn with_flags(message: &str) -> String {
    let Ok(setting) = Regex::new(r"`(\w+): ([\w.]+)`|(?:raise|drop) `(\w+)`") else {
        return message.to_owned();
    };
    let command = DecodingArgs::augment_args(ModelArgs::augment_args(Command::new("voxlet")));
    let add_flag = |found: &Captures| {
        let key = found.get(1).or(found.get(3)).map_or("", |key| key.as_str());
        let long = key.replace('_', "-");
        match (command.get_arguments().find(|it| it.get_long() == Some(&long)), found.get(2)) {
            (None, _) => found[0].to_owned(),
            (Some(flag), Some(value)) if flag.get_action().takes_values() => {
                format!("{} (--{long} {})", &found[0], value.as_str())
            }
            (Some(_), _) => format!("{} (--{long})", &found[0]),
        }
    };
    setting.replace_all(message, add_flag).into_owned()
}

/// For an error in reading text that `--encoding` applies to.
pub fn with_encoding_flag(error: impl Into<crate::Error>) -> anyhow::Error {
    match error.into() {
        error if error.is::<WrongEncoding>() => {
            anyhow::anyhow!("{error}, or name its encoding, as in --encoding windows-1252")
        }
        error => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_have_a_flag_get_one() {
        for (message, added) in [
            ("use `dtype: fp32`", " (--dtype fp32)"),
            ("raise `max_seq_len`", " (--max-seq-len)"),
            ("raise `max_new_tokens`", " (--max-new-tokens)"),
            ("run without `offline: true`", " (--offline)"),
            ("remove `sdpa_kernel: 16`", ""),
            ("did you mean `quantize`", ""),
        ] {
            assert_eq!(with_flags(message), format!("{message}{added}"));
        }
    }
}
