//! `gpuslice match`
#![cfg(feature = "cli")]

use crate::common::command::{Folder, stderr, stdout};

fn folder() -> Folder {
    Folder::new().with("q.csv", "0,0\n10,10\n").with("t.csv", "3,4\n0,1\n10,9\n")
}

/// The lines after the header, apart by spaces.
fn rows(folder: &Folder, arguments: &str) -> String {
    let text = stdout(&folder.succeed(arguments));
    assert!(text.trim_start_matches("pair,").starts_with("query,train,distance\n"), "{text}");
    text.lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_option_gives_its_rows() {
    let folder = folder().with("mask.txt", "1 0 0.5\n0 0 0\n").with("none.csv", "");
    for (options, expected) in [
        ("--metric l1", "0,1,1 0,0,7 1,2,1 1,0,13"),
        ("-k 1", "0,1,1 1,2,1"),
        ("--radius 5", "0,1,1 0,0,5 1,2,1"),
        ("--metric dot --radius 70", "1,2,190 1,0,70"),
        ("--ratio 0.2", "1,2,1"),
        ("--cross-check", "0,1,1 1,2,1"),
        ("--metric hamming -k 1", "0,1,1 1,2,2"),
        ("--metric sqeuclidean -k 9 --mask mask.txt", "0,0,25 0,2,181"),
    ] {
        assert_eq!(rows(&folder, &format!("match q.csv t.csv {options}")), expected, "{options}");
    }
    assert_eq!(rows(&folder, "match none.csv t.csv"), "");
}

#[test]
fn vecs_files_are_read_and_bytes_get_a_hint() {
    let folder = folder()
        .with("q.bvecs", [2, 0, 0, 0, 3, 0])
        .with("t.BVECS", [2, 0, 0, 0, 9, 9, 2, 0, 0, 0, 3, 4])
        .with("t.ivecs", bytemuck::bytes_of(&[2_i32, -1, 0]))
        .with("t.fvecs", bytemuck::bytes_of(&[2, 3.5_f32.to_bits(), 0]));
    assert!(stderr(&folder.succeed("match q.bvecs t.BVECS")).contains("--metric hamming"));
    assert!(!stderr(&folder.succeed("match q.bvecs t.BVECS --metric l2")).contains("hamming"));
    for (train, expected) in [("t.BVECS", "0,1,4"), ("t.ivecs", "0,0,4"), ("t.fvecs", "0,0,0.5")] {
        assert_eq!(rows(&folder, &format!("match q.bvecs {train} -k 1")), expected);
    }
    let folder = folder
        .with("short.bvecs", [2, 0, 0, 0, 9, 9, 2, 0])
        .with("uneven.bvecs", [1, 0, 0, 0, 9, 2, 0, 0, 0, 3, 4]);
    folder.fail("match q.bvecs short.bvecs", 2, "short.bvecs: is cut short: row 1");
    folder.fail("match q.bvecs uneven.bvecs", 2, "row 1 (counting from 0) claims 2 values");
    folder.fail("match q.bvecs t.fvecs --metric hamming", 2, "t.fvecs: holds floats");
    folder.with("huge.fvecs", [255, 255, 255, 127, 0]).fail(
        "match q.csv huge.fvecs",
        2,
        "claims 2147483647 values",
    );
}

#[test]
fn a_list_of_pairs_is_read_as_people_write_it() {
    let folder = folder().with("my t.csv", "0,2\n");
    for list in [
        "q.csv t.csv\n\n# a comment\nq.csv  \"my t.csv\"",
        "\u{feff}query,train\r\nq.csv,t.csv\r\nq.csv, my t.csv\r\n",
        "Pairs to match\ntrain\tquery\nt.csv\tq.csv\nmy t.csv\tq.csv\n",
    ] {
        std::fs::write(folder.path("pairs.txt"), list).unwrap();
        assert_eq!(rows(&folder, "match --pairs pairs.txt --cross-check"), "0,0,1,1 0,1,2,1 1,0,0,2");
    }
    let folder = folder.with("three.txt", "q.csv t.csv\nq.csv my t.csv").with("gone.txt", "q.csv u.csv");
    folder.fail("match --pairs q.csv", 2, "q.csv: names no pairs");
    folder.fail("match --pairs three.txt", 2, "three.txt: line 2: a pair is two file names, but there are 3");
    folder.fail("match --pairs gone.txt", 2, "line 1: there is no file \"u.csv\"");
}

#[test]
fn wrong_input_names_the_file_and_writes_nothing() {
    let folder = folder().with("wide.csv", "1,2,3\n").with("nan.csv", "1,2\nnan,2\n");
    for (arguments, cause) in [
        ("q.csv wide.csv", "q.csv has rows of 2 values and wide.csv has rows of 3"),
        ("q.csv nan.csv", "nan.csv: row 1 (counting from 0) has a NaN"),
        ("q.csv t.csv --mask q.csv", "q.csv: has shape [2, 2], but there are 2 queries and 3 train rows"),
        ("q.csv t.csv --ratio 0.8 -k 1", "k is 1"),
        ("q.csv t.csv --ratio 0.8 --radius 2", "radius"),
        ("q.csv t.csv --ratio 0.8 --metric dot", "dot"),
        ("q.csv t.csv --metric l3", "`sqeuclidean`"),
    ] {
        folder.fail(&format!("match {arguments} -o m.csv"), 2, cause);
    }
    folder.fail("match q.csv t.csv -o m.npy", 2, "must end in .csv");
    assert!(!folder.path("m.csv").exists());
}
