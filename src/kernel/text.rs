//! A kernel's WGSL, kept so that an error can quote it.

use std::ops::Range;
use std::sync::Arc;

use naga::Span;

use super::names::demangled;
use super::source_map::SourceMap;
use crate::{Error, ErrorKind};

/// The most characters of a line that an excerpt shows before and after the start of its span.
const CONTEXT: usize = 100;

#[derive(Clone)]
pub(crate) struct Text {
    pub file: String,
    /// It is empty for a module that came without its source.
    pub wgsl: String,
    /// Set if the user wrote other files, which a composer has put together.
    pub map: Option<Arc<SourceMap>>,
}

/// A span in one of the user's files.
pub(super) struct Place<'t> {
    pub file: &'t str,
    text: &'t str,
    range: Range<usize>,
}

impl<'t> Place<'t> {
    /// From 1, or 0 if the span is in no text.
    pub fn line(&self) -> u32 {
        if self.text.is_empty() { 0 } else { self.text[..self.range.start].matches('\n').count() as u32 + 1 }
    }

    /// The line in which it starts, in the parts before and from that start.
    pub fn around(&self) -> (&'t str, &'t str) {
        let (before, after) = self.text.split_at(self.range.start);
        (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default())
    }

    pub fn column(&self) -> u32 {
        self.around().0.chars().count() as u32 + self.line().min(1)
    }

    /// That line, and under it a row of carets that marks the span.
    fn excerpt(&self) -> String {
        let ((before, after), line) = (self.around(), self.line().to_string());
        let before: String = before.chars().skip(before.chars().count().saturating_sub(CONTEXT)).collect();
        let after: String = after.chars().take(CONTEXT).collect();
        let indent: String = before.chars().map(|mark| if mark == '\t' { mark } else { ' ' }).collect();
        let carets = "^".repeat(self.text[self.range.clone()].chars().count().min(after.chars().count()));
        format!(" {line} | {before}{after}\n {} | {indent}{carets}", " ".repeat(line.len()))
    }
}

impl Text {
    pub(super) fn place(&self, span: Span) -> Place<'_> {
        let found = span.to_range().and_then(|range| match &self.map {
            Some(map) => map.find(range),
            None => Some((self.file.as_str(), self.wgsl.as_str(), range)),
        });
        let (file, text, range) = found
            .filter(|(_, text, range)| text.get(range.clone()).is_some())
            .unwrap_or((&self.file, "", 0..0));
        Place { file, text, range }
    }

    pub(super) fn at(&self, span: Span) -> &str {
        let Place { text, range, .. } = self.place(span);
        &text[range]
    }

    /// An error at a place in the text, which it quotes.
    pub fn error(&self, kind: ErrorKind, span: Span, message: impl std::fmt::Display) -> Error {
        let (place, message) = (self.place(span), demangled(&message.to_string()));
        match place.line() {
            0 => Error::new(kind, format!("{}: {message}", place.file)),
            line => Error::new(kind, format!("{}:{line}: {message}\n{}", place.file, place.excerpt())),
        }
    }
}
