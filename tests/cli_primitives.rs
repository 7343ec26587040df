//! `gpuslice reduce`, `scan` and `sort`.
#![cfg(feature = "cli")]

use gpuslice::formats::{holds, read_array, write_array};

use crate::common::command::{Folder, stderr, stdout};

#[test]
fn each_command_gives_what_numpy_would() {
    let folder = Folder::new().with("x.csv", "height\n2.5\nnan\n-1\n2.5\n").with("n.csv", "3,16777217,-4,3");
    for (arguments, expected) in [
        ("reduce x.csv --op argmin", "1"),
        ("reduce x.csv --op max --device cpu", "NaN"),
        ("sort x.csv --descending --indices", "0 3 2 1"),
        ("sort x.csv --device cpu", "-1 2.5 2.5 NaN"),
        ("reduce n.csv --op sum --device cpu", "16777219"),
        ("reduce n.csv --op argmax --device cpu", "1"),
        ("scan n.csv --exclusive", "0 3 16777220 16777216"),
    ] {
        assert_eq!(
            stdout(&folder.succeed(arguments)).split_whitespace().collect::<Vec<_>>().join(" "),
            expected,
            "{arguments}"
        );
    }
}

#[test]
fn a_result_keeps_its_type_and_no_number_is_changed_in_silence() {
    let folder = Folder::new()
        .with("large.csv", "5000000001\n1\n")
        .with("table.csv", "1,2\n3,4\n")
        .with("raw.bin", [0; 8]);
    write_array(folder.path("u.npy"), &[2], &[u32::MAX, 2]).unwrap();
    write_array(folder.path("long.npy"), &[2], &[i64::from(i32::MAX), 2]).unwrap();
    write_array(folder.path("none.npy"), &[0], &[0.0_f32; 0]).unwrap();
    let scanned = |input: &str| {
        let output = folder.succeed(&format!("scan {input} -o out.npy --device cpu"));
        assert!(holds::<u32>(folder.path("out.npy")).unwrap());
        (read_array::<u32>(folder.path("out.npy")).unwrap().values, stderr(&output).contains("wraps around"))
    };
    assert_eq!(scanned("u.npy"), (vec![u32::MAX, 1], true));
    assert_eq!(scanned("long.npy"), (vec![(1 << 31) - 1, (1 << 31) + 1], false));
    folder.fail("sort large.csv", 2, "--type f32");
    folder.fail("sort table.csv", 2, "one row or one column");
    folder.fail("sort raw.bin", 2, "have no type");
    folder.fail("reduce none.npy --op min --device cpu", 2, "of no values");
}
