//! A kernel's WGSL, kept so that an error can quote it.

use naga::Span;

use crate::{Error, ErrorKind};

/// The most characters of a line that an excerpt shows before and after the start of its span.
const CONTEXT: usize = 100;

pub(super) struct Text {
    pub file: String,
    pub wgsl: String,
}

impl Text {
    pub fn at(&self, span: Span) -> &str {
        span.to_range().and_then(|range| self.wgsl.get(range)).unwrap_or_default()
    }

    pub fn line(&self, span: Span) -> u32 {
        span.location(&self.wgsl).line_number
    }

    /// The line in which a span starts, in the parts before and from that start.
    fn around(&self, span: Span) -> (&str, &str) {
        let (before, after) = self.wgsl.split_at(span.to_range().map_or(0, |range| range.start));
        (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default())
    }

    pub fn column(&self, span: Span) -> u32 {
        self.around(span).0.chars().count() as u32 + 1
    }

    /// An error at a place in the text, which it quotes.
    pub fn error(&self, kind: ErrorKind, span: Span, message: impl std::fmt::Display) -> Error {
        Error::new(kind, format!("{}:{}: {message}\n{}", self.file, self.line(span), self.excerpt(span)))
    }

    /// The line in which a span starts, and under it a row of carets that marks the span.
    fn excerpt(&self, span: Span) -> String {
        let ((before, after), line) = (self.around(span), self.line(span).to_string());
        let before: String = before.chars().skip(before.chars().count().saturating_sub(CONTEXT)).collect();
        let after: String = after.chars().take(CONTEXT).collect();
        let indent: String = before.chars().map(|mark| if mark == '\t' { mark } else { ' ' }).collect();
        let carets = "^".repeat(self.at(span).chars().count().min(after.chars().count()));
        format!(" {line} | {before}{after}\n {} | {indent}{carets}", " ".repeat(line.len()))
    }
}
