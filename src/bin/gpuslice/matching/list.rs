//! The list of pairs that `--pairs` names.

use std::path::{Path, PathBuf};

use gpuslice::formats::{file_of, has_format, read_text};

use crate::failure::{Failure, Outcome};
use crate::files::TextOptions;

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_matches(' ')))
}

/// A name is taken from the list's own folder if it is there, and otherwise from the current one.
fn find(list: &Path, name: &str) -> Option<PathBuf> {
    [list.with_file_name(name), name.into()].into_iter().find(|path| file_of(path).0.exists())
}

/// Every file that a list mentions, even if it has a mistake. A pipe is left for `read`.
pub fn mentioned(list: &Path) -> Vec<PathBuf> {
    let text = list.is_file().then(|| read_text(list).ok()).flatten().unwrap_or_default();
    lines(&text).flat_map(|(_, line)| cells(line).0).filter_map(|name| find(list, name)).collect()
}

/// The names on a line are apart by a tab, a comma, a semicolon or spaces. One with any of those in it is in double
/// quotes. Labels may come before them, and titles and a header above.
pub fn read(list: &Path, options: &TextOptions) -> Outcome<Vec<[PathBuf; 2]>> {
    let text = read_text(list)?;
    let (mut pairs, mut is_turned, mut gap) = (Vec::new(), false, None);
    let (mut has_header, mut is_top) = (false, true);
    for (number, line) in lines(&text).filter(|(_, line)| !line.is_empty()) {
        let refuse =
            |number, cause: String| Failure::input(format!("line {number}: {cause}")).about(list.display());
        let is_file = |name: &&str| has_format(name.as_ref());
        let starts_with_file =
            || cells(line).0.first().is_some_and(|name| is_file(name) && find(list, name).is_some());
        let comment = line.trim_start().strip_prefix('#').filter(|_| !starts_with_file());
        let (names, has_separator) = cells(comment.unwrap_or(line));
        // Two names with an extension are a pair, even if it is misspelt.
        let has_extension =
            |name: &&&str| name.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
        let is_pair = names.iter().any(is_file) || names.iter().filter(has_extension).count() >= 2;
        let is_forced = comment.is_none() && std::mem::take(&mut is_top) && options.header() == Some(true);
        let is_empty =
            names.is_empty() || has_header && has_separator && (names.len() == 1 || names.contains(&"NA"));
        if is_empty && comment.is_none() && !is_pair {
            gap = gap.or((has_header || !pairs.is_empty()).then_some(number));
        } else if pairs.is_empty() && (is_forced || !is_pair) {
            if comment.is_none() && has_separator && names.len() >= 2 {
                (has_header, gap) = (true, None);
            }
            is_turned = turns_columns(&names).unwrap_or(is_turned);
        } else if comment.is_none() {
            if let Some(gap) = gap {
                return Err(refuse(gap, "the pair's names are missing".into()));
            }
            let is_label = |name: &&str| {
                let is_apart = has_separator || line.starts_with('"') || name.parse::<u64>().is_ok();
                options.row_labels().unwrap_or(is_apart && !is_file(name))
            };
            let labels =
                names.iter().take(names.len().saturating_sub(2)).take_while(|name| is_label(name)).count();
            let &[first, second] = &names[labels..] else {
                let failure =
                    refuse(number, format!("a pair is two file names, but there are {}", names.len()));
                return Err(
                    failure.with_hint((names.len() > 2).then_some("put a name with spaces in double quotes"))
                );
            };
            let find =
                |name| find(list, name).ok_or_else(|| refuse(number, format!("there is no file {name:?}")));
            pairs.push(if is_turned { [find(second)?, find(first)?] } else { [find(first)?, find(second)?] });
        }
    }
    if pairs.is_empty() { Err(Failure::input("names no pairs").about(list.display())) } else { Ok(pairs) }
}

/// Whether a header puts the train files first, or `None` if the line does not name the two columns.
fn turns_columns(names: &[&str]) -> Option<bool> {
    let ([first, second] | [_, first, second]) = names else { return None };
    let starts = |name: &str, words: &[&str]| words.iter().any(|word| name.to_lowercase().starts_with(word));
    let is_query = |name| starts(name, &["quer", "test"]);
    let is_train = |name| starts(name, &["train", "base", "database", "gallery", "ref"]);
    match (is_query(first) && is_train(second), is_train(first) && is_query(second)) {
        (false, false) => None,
        (_, is_turned) => Some(is_turned),
    }
}

/// The cells that are not empty, up to a comment, and whether something other than spaces parts them.
fn cells(line: &str) -> (Vec<&str>, bool) {
    let is_outside_quotes = |at: &usize| line[..*at].matches('"').count().is_multiple_of(2);
    let line =
        &line[..line.match_indices(" # ").map(|(at, _)| at).find(is_outside_quotes).unwrap_or(line.len())];
    let unquoted = || line.split('"').step_by(2);
    let separator =
        ['\t', ';', '|', ','].into_iter().find(|&mark| unquoted().any(|text| text.contains(mark)));
    let mut names = Vec::new();
    for (at, text) in line.split('"').enumerate() {
        match separator {
            _ if at % 2 == 1 => names.push(text),
            Some(separator) => names.extend(text.split(separator).map(str::trim)),
            None => names.extend(text.split_whitespace()),
        }
    }
    names.retain(|name| !name.is_empty());
    (names, separator.is_some())
}
