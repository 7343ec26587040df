//! Why a command failed, and the exit status that says so.

use std::io::{self, Write};

use gpuslice::{Error, ErrorKind, printable};

pub type Outcome<T = ()> = Result<T, Failure>;

pub struct Failure {
    /// As the report names it.
    pub kind: &'static str,
    pub message: String,
    hint: Option<String>,
    status: u8,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let status = match kind {
            ErrorKind::InvalidInput | ErrorKind::Kernel | ErrorKind::OutOfBounds => 2,
            ErrorKind::Cancelled => 130,
            _ => 1,
        };
        Self { kind: kind.name(), message: message.into(), hint: None, status }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Cancelled, "interrupted")
    }

    pub fn wrong_result(message: String) -> Self {
        Self { kind: "wrong_result", ..Self::new(ErrorKind::Internal, message) }
    }

    pub fn with_hint(self, hint: Option<impl Into<String>>) -> Self {
        Self { hint: hint.map(Into::into), ..self }
    }

    /// Puts the name of a file, or a place in one, before the message.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Prints it, and returns the exit status.
    pub fn announce(&self) -> u8 {
        let hint = self.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
        note(format_args!("error: {}{hint}", self.message));
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let count = error.out_of_bounds().and_then(|access| access.fitting_count);
        let hint = count.map(|count| {
            format!("guard the index, or use `--count {count}`, which runs no invocation past the end")
        });
        match error.kind() {
            ErrorKind::Cancelled => Self::interrupted(),
            kind => Self::new(kind, error.message()).with_hint(hint.as_deref().or(error.hint())),
        }
    }
}

/// Writes a line, which may quote a file, to standard error. If that is closed, there is nobody to tell.
pub fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// Writes to standard output. A reader that leaves early, as `head` does, is no failure.
pub fn print(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Outcome {
    let mut out = io::stdout().lock();
    match contents(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(ErrorKind::Io, format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}
