//! Hashes the library's source, so that the disk cache serves only the code that filled it. The version would not do, as it stays
//! the same while that code is edited.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn add(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        children(path)?.iter().try_for_each(|path| add(path, hasher))?;
    } else if path.is_file() {
        (path, fs::read(path)?).hash(hasher);
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    // The command line makes no kernels, and an edit to it should not rebuild the library.
    for path in children(Path::new("src"))?
        .into_iter()
        .filter(|path| !path.ends_with("bin"))
        .chain(["shaders".into()])
    {
        println!("cargo::rerun-if-changed={}", path.display());
        add(&path, &mut hasher)?;
    }
    println!("cargo::rustc-env=GPUSLICE_SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}
