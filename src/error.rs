//! The one error type of the library.

use std::fmt;

use crate::OutOfBoundsAccess;

/// The result of anything in gpuslice that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or an input file is wrong. Nothing ran.
    InvalidInput,
    /// No device was found, or it would not open.
    NoDevice,
    /// A kernel is not valid WGSL, or this device cannot run it.
    Kernel,
    /// The device was reset, usually by the operating system's watchdog.
    DeviceLost,
    /// The GPU reported success for a submission that it did not run completely. The engine detects this by
    /// having each workgroup count itself.
    ProofFailed,
    /// The GPU stopped responding.
    Timeout,
    /// The device or the host has too little memory.
    OutOfMemory,
    /// The contents of a buffer or a texture on the device were lost.
    ContentsLost,
    /// The job was cancelled.
    Cancelled,
    /// The engine has reached its [`queue_limit`](crate::EngineBuilder::queue_limit), and the caller chose
    /// not to wait. Nothing ran.
    QueueFull,
    /// A file could not be written.
    Io,
    /// The server cannot be started or reached, or has stopped.
    Server,
    /// A bug in gpuslice, or in wgpu or the driver.
    Internal,
    /// A kernel used an index outside its array. [`Error::out_of_bounds`] says where.
    OutOfBounds,
}

const NAMES: [(ErrorKind, &str); 14] = [
    (ErrorKind::InvalidInput, "invalid_input"),
    (ErrorKind::NoDevice, "no_device"),
    (ErrorKind::Kernel, "kernel"),
    (ErrorKind::DeviceLost, "device_lost"),
    (ErrorKind::ProofFailed, "proof_failed"),
    (ErrorKind::Timeout, "timeout"),
    (ErrorKind::OutOfMemory, "out_of_memory"),
    (ErrorKind::ContentsLost, "contents_lost"),
    (ErrorKind::Cancelled, "cancelled"),
    (ErrorKind::QueueFull, "queue_full"),
    (ErrorKind::Io, "io"),
    (ErrorKind::Server, "server"),
    (ErrorKind::Internal, "internal"),
    (ErrorKind::OutOfBounds, "out_of_bounds"),
];

impl ErrorKind {
    /// The kind's name in reports, such as `device_lost`.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(kind, _)| *kind == self).map_or("internal", |(_, name)| name)
    }

    #[cfg(feature = "server")]
    pub(crate) fn named(name: &str) -> Self {
        NAMES.iter().find(|(_, own)| *own == name).map_or(Self::Internal, |(kind, _)| *kind)
    }
}

/// Text that may quote a file, made safe for a terminal: control characters other than line breaks and tabs are escaped,
/// and a very long word, line or text loses its middle.
#[doc(hidden)]
pub fn printable(text: &str) -> String {
    fn shortened(text: String, most: usize) -> String {
        let count = text.chars().count();
        if count <= most {
            return text;
        }
        let kept = most / 2 - 3;
        text.chars().take(kept).chain(" ... ".chars()).chain(text.chars().skip(count - kept)).collect()
    }
    let is_unsafe = |c: char| {
        c.is_control() && c != '\t' || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let word = |word: &str| {
        let mut escaped = String::new();
        word.chars()
            .for_each(|c| if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) });
        shortened(escaped, 300)
    };
    let line = |line: &str| {
        shortened(line.trim_end_matches('\r').split(' ').map(word).collect::<Vec<_>>().join(" "), 1000)
    };
    shortened(text.split('\n').map(line).collect::<Vec<_>>().join("\n"), 4000)
}

/// An error, with a [kind](ErrorKind), a message that names the cause and, where possible, a hint on what to
/// do.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    access: Option<Box<OutOfBoundsAccess>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: printable(&message.into()), hint: None, access: None }
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "cancelled")
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(printable(&hint.into())), ..self }
    }

    pub(crate) fn with_access(self, access: OutOfBoundsAccess) -> Self {
        Self { access: Some(Box::new(access)), ..self }
    }

    /// Puts the name of a job or a file before the message, unless it is there already.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        match format!("{subject}:") {
            start if self.message.starts_with(&start) => self,
            start => Self { message: printable(&format!("{start} {}", self.message)), ..self },
        }
    }

    /// Adds to the end of the message.
    pub(crate) fn followed_by(self, more: impl fmt::Display) -> Self {
        Self { message: printable(&format!("{}{more}", self.message)), ..self }
    }

    /// What went wrong, for a program.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong, for a person.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Details of the out-of-bounds access, if the kind is [`ErrorKind::OutOfBounds`].
    pub fn out_of_bounds(&self) -> Option<&OutOfBoundsAccess> {
        self.access.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

// `main` and `unwrap` print this form, so it keeps the line breaks of a source excerpt.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}
