//! `gpuslice spmv`
#![cfg(feature = "cli")]

use crate::common::command::{Folder, stdout};

const BANNER: &str = "%%MatrixMarket matrix coordinate real";

fn values(folder: &Folder, arguments: &str) -> String {
    stdout(&folder.succeed(&format!("spmv {arguments}"))).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn every_kind_of_scipy_archive_gives_the_product_and_the_transpose() {
    let folder = Folder::new().with("x.csv", "1,2,3,4,5,6").with("z.txt", "1\n1\n1\n2\n");
    for format in ["csr", "csc", "coo", "dia", "bsr"] {
        std::fs::copy(format!("tests/data/{format}.npz"), folder.path("a.npz")).unwrap();
        assert_eq!(values(&folder, "a.npz x.csv"), "7 0 30 32", "{format}");
        assert_eq!(values(&folder, "a.npz z.txt --transpose"), "11 3 2 12 0 5", "{format}");
    }
    folder.succeed("spmv a.npz x.csv -o y.npz");
    assert_eq!(values(&folder, "a.npz x.csv --add y.npz"), "14 0 60 64");
    folder.fail(
        "spmv a.npz z.txt",
        2,
        "a.npz is 4 x 6, so z.txt needs 6 values, but it has 4\nhint: --transpose would",
    );
    folder.fail("spmv a.npz a.npz", 2, "holds a sparse matrix");
    folder.fail("spmv a.npz x.csv --iterations 2", 2, "needs a square matrix");
    let cut = folder.read("a.npz")[..500].to_vec();
    folder.with("cut.npz", cut).fail("spmv cut.npz x.csv", 2, "cut.npz: is not a .npz file");
}

#[test]
fn iterations_multiply_again_and_the_addend_applies_once() {
    let folder = Folder::new()
        .with("a.mtx", format!("{BANNER} symmetric\n2 2 2\n1 1 1\n2 1 1\n"))
        .with("a.csv", "1,1\n1,0\n")
        .with("x.csv", "1,0")
        .with("y.csv", "1000,2000");
    for a in ["a.mtx", "a.csv"] {
        assert_eq!(values(&folder, &format!("{a} x.csv --iterations 10 --add y.csv")), "1089 2055");
    }
    assert_eq!(values(&folder, "a.mtx x.csv --iterations 0"), "1 0");
    folder.fail("spmv a.mtx a.csv", 2, "a.csv: has shape [2, 2], and a vector is one row or one column");
}

#[test]
fn a_large_file_is_read_whole_and_a_mistake_in_it_is_found_by_its_line() {
    const LINES: usize = 400_000;
    let text = |odd: &str| {
        format!("{BANNER} general\r\n2 1 {}\r\n{}{odd}\r\n", LINES + 1, "2 1 0.25\r\n".repeat(LINES))
    };
    let folder = Folder::new().with("x.csv", "2");
    for odd in ["1 1 3", "% a comment\n\n+1\t1 3D0"] {
        std::fs::write(folder.path("a.mtx"), text(odd)).unwrap();
        assert_eq!(values(&folder, "a.mtx x.csv"), "6 200000");
    }
    for (odd, cause) in [
        ("3 1 1", "row 3 is outside"),
        ("1 1.5", "the column is \"1.5\""),
        ("1 1 1e99", "1e99 is too large"),
        ("1 1 1 1", "\"1\" follows"),
    ] {
        std::fs::write(folder.path("a.mtx"), text(odd)).unwrap();
        folder.fail("spmv a.mtx x.csv", 2, &format!("a.mtx: line 400003: {cause}"));
    }
}
