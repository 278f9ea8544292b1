//! The library's error type.
//!
//! Internally errors are [`anyhow::Error`]s. One that a caller can act on is made with
//! [`reject!`], which attaches an [`ErrorKind`] that survives any context added later.

use std::fmt;

/// A result whose error is voxlet's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The audio, text or setting can't be used as given.
    InvalidInput,
    /// No model or voice has this name.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// This machine, runtime or model can't do what was asked.
    Unsupported,
    /// The model doesn't fit the memory budget.
    OutOfMemory,
    /// The engine has no room for this request now; a later one may succeed.
    Busy,
    /// The GPU or one of a model's threads has failed, and the process must be restarted.
    DeviceLost,
    /// Anything else; the message names the cause.
    Other,
}

/// A failure, displayed as one message that names its cause.
pub struct Error(anyhow::Error);

impl Error {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(&self.0)
    }

    pub(crate) fn into_inner(self) -> anyhow::Error {
        self.0
    }

    /// Whether a `T` was added to it as context.
    pub(crate) fn is<T: fmt::Display + fmt::Debug + Send + Sync + 'static>(&self) -> bool {
        self.0.is::<T>()
    }
}

/// Marks the refusal of a text that has no words, which the server answers with silence.
#[derive(Debug)]
pub(crate) struct NothingToSpeak;

impl NothingToSpeak {
    pub fn error() -> anyhow::Error {
        ErrorKind::InvalidInput.error("the text has no words or numbers").context(Self)
    }
}

impl fmt::Display for NothingToSpeak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("there is nothing to speak")
    }
}

impl ErrorKind {
    /// Makes an error of this kind.
    pub(crate) fn error(self, message: impl Into<String>) -> anyhow::Error {
        anyhow::Error::new(Classified { kind: self, message: message.into() })
    }

    /// The kind that `error` was made with.
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        let kind = |cause: &(dyn std::error::Error + 'static)| {
            let classified = cause.downcast_ref::<Classified>().map(|found| found.kind);
            classified.or_else(|| cause.downcast_ref::<Error>().map(Error::kind))
        };
        error.chain().find_map(kind).unwrap_or(Self::Other)
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

// `main` prints a returned error with `Debug`, and should show the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

#[derive(Debug)]
struct Classified {
    kind: ErrorKind,
    message: String,
}

impl fmt::Display for Classified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Classified {}

/// Returns early with an error of the given [`ErrorKind`]: `reject!(NotFound, "no voice {name}")`.
macro_rules! reject {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::ErrorKind::$kind.error(format!($($message)+)).into())
    };
}
pub(crate) use reject;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_survives_context_and_wrapping() {
        let inner = Error::from(ErrorKind::NotFound.error("no such voice").context("speaking"));
        let outer = Error::from(anyhow::Error::new(inner).context("chapter 2"));
        assert_eq!(outer.kind(), ErrorKind::NotFound);
        assert_eq!(outer.to_string(), "chapter 2: speaking: no such voice");
    }
}
