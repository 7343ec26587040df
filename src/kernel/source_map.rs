//! Where each token of a composed text stands in the user's own files.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug, Default)]
pub(crate) struct SourceMap {
    /// The name and the text of each file.
    pub files: Vec<(String, String)>,
    /// By where a token starts in the composed text: its file, and its bytes there.
    pub tokens: BTreeMap<usize, (usize, Range<usize>)>,
}

impl SourceMap {
    /// The name and the text of the file that some composed bytes come from, and their place there.
    pub(super) fn find(&self, composed: Range<usize>) -> Option<(&str, &str, Range<usize>)> {
        let mut within =
            self.tokens.range(composed.start..composed.end.max(composed.start + 1)).map(|(_, token)| token);
        let (file, first) = within.next()?;
        let end = within.rfind(|(own, _)| own == file).map_or(first.end, |(_, last)| last.end.max(first.end));
        let (name, text) = &self.files[*file];
        Some((name, text, first.start..end))
    }
}
