//! The manual's shell examples and links. `src/manual.rs` runs its Rust examples as doctests.
#![cfg(all(unix, feature = "cli", feature = "wesl"))]

use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;

use crate::common::command::{BINARY, Folder, finish};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files of a kind in the root and in `docs/`, with their text.
fn files(extension: &str) -> Vec<(PathBuf, String)> {
    let paths = ["", "docs"].into_iter().flat_map(|folder| Path::new(ROOT).join(folder).read_dir().unwrap());
    let paths =
        paths.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some(extension.as_ref()));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'p>(page: &'p str, language: &'p str) -> impl Iterator<Item = &'p str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_shell_example_runs() {
    let path =
        format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let scripts: Vec<_> =
        files("md").iter().flat_map(|(_, page)| blocks(page, "sh").map(String::from)).collect();
    assert!(scripts.len() >= 6);
    for script in scripts {
        let copy = |folder: Folder, (shader, text): (PathBuf, _)| {
            folder.with(shader.file_name().unwrap().to_str().unwrap(), text)
        };
        let (folder, mut shell) = (files("wgsl").into_iter().fold(Folder::new(), copy), Command::new("sh"));
        shell.current_dir(folder.path("")).env("PATH", &path).args(["-ec", &script]);
        finish(shell).assert().append_context("script", script).success();
    }
}

#[test]
fn every_rust_example_is_a_doctest_and_every_shader_is_shown_as_it_runs() {
    let (pages, library) = (files("md"), include_str!("../src/manual.rs"));
    // `src/ops/example.rs` checks the one in CONTRIBUTING.md.
    for (path, page) in pages.iter().filter(|(path, _)| !path.ends_with("CONTRIBUTING.md")) {
        let is_listed = library.contains(&format!("\"../{}\"", path.strip_prefix(ROOT).unwrap().display()));
        assert_eq!(blocks(page, "rust").next().is_some(), is_listed, "{}", path.display());
    }
    for (path, shader) in files("wgsl") {
        assert!(
            pages.iter().any(|(_, page)| blocks(page, "wgsl").any(|shown| shown == shader)),
            "{}",
            path.display()
        );
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        line.trim_start_matches(['#', ' ']).to_lowercase().replace([',', '\''], "").replace(' ', "-")
    };
    for (path, page) in files("md") {
        let prose = page.split("```").step_by(2).flat_map(|prose| prose.split("](").skip(1));
        for link in
            prose.filter_map(|rest| Some(rest.split_once(')')?.0)).filter(|link| !link.starts_with("https:"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text =
                std::fs::read_to_string(target).unwrap_or_else(|_| panic!("{}: {link}", path.display()));
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            assert!(heading.is_empty() || headings.any(|own| own == heading), "{}: {link}", path.display());
        }
    }
}
