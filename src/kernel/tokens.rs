//! Splits WGSL into tokens, for the checks that come before it is parsed.

/// The words, numbers and single marks of a text, each with its offset. Comments are left out.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    const LINE_BREAKS: [char; 7] = ['\n', '\r', '\x0b', '\x0c', '\u{85}', '\u{2028}', '\u{2029}'];
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut at, mut open_comments) = (0, 0);
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (at, &text[at..]);
            let first = rest.chars().next()?;
            if rest.starts_with("/*") || open_comments > 0 && rest.starts_with("*/") {
                open_comments += if first == '/' { 1 } else { -1 };
                at += 2;
            } else if open_comments > 0 || first.is_whitespace() {
                at += first.len_utf8();
            } else if rest.starts_with("//") {
                at += rest.find(LINE_BREAKS).unwrap_or(rest.len());
            } else {
                at += if is_word(first) {
                    rest.find(|c| !is_word(c)).unwrap_or(rest.len())
                } else {
                    first.len_utf8()
                };
                return Some((start, &text[start..at]));
            }
        }
    })
}
