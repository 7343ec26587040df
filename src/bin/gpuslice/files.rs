//! The files that a command names, and the rule that none is written over another by accident.

use std::path::{Path, PathBuf};

use gpuslice::formats::{Output, Reader, file_of};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[command(next_help_heading = "Text files")]
pub struct TextOptions {
    /// The first row of each text file is a header
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The first row of each text file is values
    #[arg(long)]
    no_header: bool,
    /// The first column of each text file holds labels, such as an index
    #[arg(long, conflicts_with = "no_row_labels")]
    row_labels: bool,
    /// The first column of each text file holds values
    #[arg(long)]
    no_row_labels: bool,
}

impl TextOptions {
    pub fn header(&self) -> Option<bool> {
        (self.header || self.no_header).then_some(self.header)
    }

    pub fn row_labels(&self) -> Option<bool> {
        (self.row_labels || self.no_row_labels).then_some(self.row_labels)
    }

    pub fn reader(&self) -> Reader {
        let reader = self.header().into_iter().fold(Reader::new(), Reader::header);
        self.row_labels().into_iter().fold(reader, Reader::row_labels)
    }
}

pub fn is_standard_output(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Checks now that an array can be written there. `None` is standard output.
pub fn array_output(path: Option<&Path>, shape: &[usize]) -> Outcome<Option<Output>> {
    Ok(path
        .filter(|path| !is_standard_output(path))
        .map(|path| Output::for_array(path, shape))
        .transpose()?)
}

#[derive(Default)]
pub struct Files {
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
    /// Whether a result may take an input's place, as it may where both are arrays.
    pub in_place: bool,
}

impl Files {
    /// `records` are the report and the trace.
    pub fn check<'a>(&'a self, records: impl IntoIterator<Item = (&'a str, &'a PathBuf)>) -> Outcome {
        let inputs = self.inputs.iter().map(|path| ("the input", path.as_path(), identity(file_of(path).0)));
        let mut taken: Vec<_> = inputs.collect();
        let results =
            self.outputs.iter().filter(|path| !is_standard_output(path)).map(|path| ("the output", path));
        for (role, path) in results.chain(records) {
            let own = identity(path);
            // The rest of an archive would be lost.
            let may_replace =
                |other: &Path| self.in_place && role == "the output" && file_of(other).1.is_none();
            let clashes = |(other_role, other, identity): &&(&str, &Path, _)| {
                own.is_some() && *identity == own && !(*other_role == "the input" && may_replace(other))
            };
            if let Some((other_role, other, _)) = taken.iter().find(clashes) {
                let (path, other) = (path.display(), other.display());
                return Err(Failure::input(format!(
                    "{role} {path} and {other_role} {other} are the same file"
                ))
                .with_hint(Some(format!("give {role} another name"))));
            }
            taken.push((role, path, own));
        }
        Ok(())
    }
}

/// What is equal for all names of one file, whether or not it exists yet. `None` for a pipe or a device.
fn identity(path: &Path) -> Option<String> {
    let found = path.metadata().ok();
    if found.as_ref().is_some_and(|found| !found.is_file()) {
        return None;
    }
    #[cfg(unix)]
    if let Some(found) = found {
        use std::os::unix::fs::MetadataExt;
        return Some(format!("{} {}", found.dev(), found.ino()));
    }
    let in_folder =
        || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let name = path.canonicalize().ok().or_else(in_folder)?.to_string_lossy().into_owned();
    Some(if cfg!(any(windows, target_vendor = "apple")) { name.to_lowercase() } else { name })
}
