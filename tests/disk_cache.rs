//! What one process leaves on disk for the next.
#![cfg(feature = "cli")]

use std::path::PathBuf;

use assert_cmd::assert::OutputAssertExt;
use gpuslice::Backend;

use crate::common::command::{Folder, finish, stderr};
use crate::common::{assert_product, engine, random};

const READ: &str = "read its pipeline from the disk cache";
const CHECKED: &str = "passed its check in ";
const REMEMBERED: &str = "its check has passed in an earlier process";

/// Returns the command's log.
fn run(folder: &Folder, cache: &str, arguments: &str) -> String {
    let mut command = folder.command(arguments);
    command.env("GPUSLICE_CACHE", folder.path(cache)).env("RUST_LOG", "gpuslice=debug");
    stderr(finish(command).assert().success().get_output())
}

fn entries(folder: &Folder) -> Vec<PathBuf> {
    folder.path("cache/kernels").read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_product_has_the_same_bits_whatever_has_become_of_the_cache() {
    let (a, b) = (random(70, 90, 1), random(90, 50, 2));
    let folder = Folder::new().with_matrix("a.npy", &a).with_matrix("b.npy", &b);
    let multiply = |cache| (run(&folder, cache, "matmul a.npy b.npy -o c.npy"), folder.read("c.npy"));
    let (cold, product) = multiply("cache");
    assert_product(&gpuslice::formats::read_matrix(folder.path("c.npy")).unwrap(), &a, &b);
    assert!(!cold.contains(READ) && !cold.contains(REMEMBERED), "{cold}");
    let checks = cold.matches(CHECKED).count();
    let assert_warm = || {
        let (log, bits) = multiply("cache");
        let is_kept = engine().device().backend == Backend::Vulkan;
        assert!(bits == product && log.contains(READ) == is_kept, "{log}");
        assert_eq!(log.matches(REMEMBERED).count(), if is_kept { checks } else { 0 }, "{log}");
    };
    assert_warm();

    for path in entries(&folder) {
        let mut bytes = std::fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
    // Nothing can be written under a file.
    for cache in ["cache", "a.npy"] {
        let (log, bits) = multiply(cache);
        assert!(bits == product && !log.contains(READ) && log.matches(CHECKED).count() == checks, "{log}");
    }
    assert_warm();
}

#[test]
fn a_users_kernel_is_not_written_to_disk() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> values: array<f32>;
        @compute @workgroup_size(1) fn main() { values[0] *= 2.0; }";
    let folder = Folder::new().with("k.wgsl", wgsl).with("v.csv", "21");
    run(&folder, "cache", "run k.wgsl --count 1 --in values=v.csv --out values=out.csv");
    assert!(folder.read("out.csv").starts_with(b"42") && entries(&folder).is_empty());
}
