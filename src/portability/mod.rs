//! What can be checked of other systems and devices from this one.

mod devices;
#[cfg(windows)]
mod hlsl;
mod msl;
mod programs;
mod rewrites;
mod subgroups;
mod tour;
mod translation;

use std::collections::BTreeSet;
use std::path::Path;

pub(crate) use subgroups::simulate_subgroups;

/// Each shader with an entry point, and how the names of its kernels start.
const PLAIN: [(&str, &str); 33] = [
    ("burn", "burn"),
    ("common/loops", "body"),
    ("dsp/biquads", "biquads"),
    ("dsp/block_fir", "split_nodes"),
    ("dsp/extended", "extended_biquads"),
    ("dsp/fir", "synthesise"),
    ("matching/check", "match_check"),
    ("matching/flag", "match_flag"),
    ("matching/gather", "match_gather"),
    ("matching/measure", "match_measure"),
    ("matching/norms", "match_norms"),
    ("matching/points", "match_points"),
    ("matching/refine", "match_refine"),
    ("matching/select", "match_select"),
    ("matching/software", "match_software"),
    ("matching/store", "match_store"),
    ("matching/thin", "match_thin"),
    ("matching/tiled", "match_tiled"),
    ("matmul/fold", "matmul_fold"),
    ("matmul/software", "matmul_software"),
    ("matmul/thin", "matmul_thin"),
    ("matmul/tiled", "matmul_tiled"),
    ("primitives/carries", "scan_carries"),
    ("primitives/clear", "clear"),
    ("primitives/count", "sort_count"),
    ("primitives/gather", "top_k_gather"),
    ("primitives/reduce", "reduce_"),
    ("primitives/scan", "compact_"),
    ("primitives/scatter", "sort_pairs"),
    ("spmv/balanced", "spmv_balanced"),
    ("spmv/fold", "spmv_fold"),
    ("spmv/gather", "spmv_gather"),
    ("spmv/lanes", "spmv_lanes"),
];
const COOPERATIVE: [(&str, &str); 5] = [
    ("matching/cooperative", "match_cooperative"),
    ("matching/pack", "match_pack"),
    ("matching/sieve", "match_sieve"),
    ("matmul/cooperative", "matmul_half"),
    ("matmul/pack", "matmul_pack"),
];

#[track_caller]
fn assert_covered(shaders: &[(&str, &str)], kernels: &[String]) {
    for (shader, start) in shaders {
        assert!(kernels.iter().any(|name| name.starts_with(start)), "{shader}.wgsl is left out");
    }
}

#[test]
fn every_shader_with_an_entry_point_is_listed() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("shaders");
    let (mut paths, mut found) = (vec![root.clone()], BTreeSet::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if std::fs::read_to_string(&path).unwrap().contains("@compute") {
            found.insert(path.with_extension(""));
        }
    }
    // The example operation of CONTRIBUTING.md is built only for tests.
    found.remove(&root.join("example"));
    assert_eq!(found, PLAIN.iter().chain(&COOPERATIVE).map(|(shader, _)| root.join(shader)).collect());
}
