//! Matrices in files: read as their makers meant, or refused with the place and the cause.
#![cfg(feature = "formats")]

use crate::common::{bits, random};
use gpuslice::formats::{read_matrix, write_matrix};
use gpuslice::{ErrorKind, Matrix, Result};

fn read(name: &str, contents: impl AsRef<[u8]>) -> Result<Matrix> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    read_matrix(folder.path().join(name))
}

#[track_caller]
fn assert_refused(name: &str, contents: impl AsRef<[u8]>, cause: &str) {
    let error = read(name, contents).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.message().contains(name) && error.to_string().contains(cause), "{error}");
}

fn matrix<const N: usize>(rows: &[[f32; N]]) -> Matrix {
    Matrix::new(rows.concat(), rows.len(), N).unwrap()
}

pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn every_format_reads_back_the_bits_that_were_written() {
    let mut values = random(7, 5, 1);
    values.values_mut()[..7].copy_from_slice(&[
        f32::MAX,
        f32::MIN_POSITIVE,
        1e-45,
        -0.0,
        f32::NEG_INFINITY,
        f32::NAN,
        3e9,
    ]);
    let folder = tempfile::tempdir().unwrap();
    for name in ["m.npy", "m.mtx", "m.MTX.GZ", "m.Csv", "m.tsv", "m.txt"] {
        write_matrix(folder.path().join(name), &values).unwrap();
        let back = read_matrix(folder.path().join(name)).unwrap();
        assert_eq!((back.rows(), bits(back.values())), (7, bits(values.values())), "{name}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 6);
}

#[test]
fn npy_is_read_in_any_type_and_order() {
    let pair = matrix(&[[1.0, -2.0]]);
    for (descr, data) in [
        ("<f2", &[0x00, 0x3c, 0x00, 0xc0][..]),
        (">f4", &[0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0]),
        (">f8", &[0x3f, 0xf0, 0, 0, 0, 0, 0, 0, 0xc0, 0, 0, 0, 0, 0, 0, 0]),
        ("|i1", &[1, 0xfe]),
        ("=f4", &[0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0]),
        ("float32", &[0, 0, 0x80, 0x3f, 0, 0, 0, 0xc0]),
        ("<h", &[1, 0, 0xfe, 0xff]),
        (">i2", &[0, 1, 0xff, 0xfe]),
        ("<i4", &[1, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff]),
    ] {
        assert_eq!(read("a.npy", npy(descr, false, "(1, 2)", data)).unwrap(), pair, "{descr}");
    }
    assert_eq!(read("a.npy", npy("i1", false, "( 1L,2L, )", &[1, 0xfe])).unwrap(), pair);
    let header = b"{u\"shape\":(1,2),u'fortran_order':False,u'descr':u'b'}";
    assert_eq!(
        read("a.npy", [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header, &[1, 0xfe]].concat())
            .unwrap(),
        pair
    );
    assert_eq!(read("a.npy", npy("<u8", false, "()", &[0xff; 8])).unwrap(), matrix(&[[u64::MAX as f32]]));
    assert_eq!(read("a.npy", npy("|b1", false, "(2,)", &[1, 0])).unwrap(), matrix(&[[1.0], [0.0]]));
    assert_eq!(
        read("a.npy", npy("|u1", true, "(2, 3)", &[1, 4, 2, 5, 3, 6])).unwrap(),
        matrix(&[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    );
    assert_eq!(read("a.npy", npy("<f4", false, "(0, 3)", &[])).unwrap(), Matrix::zeros(0, 3).unwrap());
}

#[test]
fn a_bad_npy_is_refused_before_anything_is_allocated() {
    let too_large = [0.0, 1e300].map(f64::to_le_bytes).concat();
    assert_refused(
        "a.npy",
        npy("<f8", false, "(1, 2)", &too_large),
        "element [0, 1]: 1e300 is too large for f32",
    );
    assert_refused("a.npy", npy("<c8", false, "(1, 1)", &[0; 8]), "complex");
    assert_refused("a.npy", npy("<U1", false, "(1, 1)", &[0; 4]), "has type <U1");
    assert_refused("a.npy", npy("<f4", false, "(1, 1, 2)", &[0; 8]), "at most two dimensions");
    assert_refused(
        "a.npy",
        npy("<f4", false, "(1000000, 1000000)", &[0; 8]),
        "needs 4000000000000 bytes, and it has 8",
    );
    assert_refused("a.npy", npy("<f4", false, "(4294967296, 4294967296)", &[]), "claims more values");
    assert_refused("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "claims to be 4294967295 bytes");
    assert_refused("a.npy", "1,2\n", "not a .npy file");
    assert_refused("a.xlsx", "", ".npy, .npz, .mtx");
}

#[test]
fn matrix_market_symmetries_are_filled_in() {
    for (rest, expected) in [
        ("matrix array real general\n2 2\n1\n2\n3\n4", [[1.0, 3.0], [2.0, 4.0]]),
        ("matrix array integer symmetric\n2 2\n1\n2\n3", [[1.0, 2.0], [2.0, 3.0]]),
        ("matrix array real skew-symmetric\n2 2\n1.5D+01", [[0.0, -15.0], [15.0, 0.0]]),
        (
            "MATRIX coordinate pattern symmetric\r\n% note\r\n\r\n2 2 2\r\n1 1\r\n2 1\r\n",
            [[1.0, 1.0], [1.0, 0.0]],
        ),
        ("matrix coordinate real hermitian\n2 2 1\n2 1 5", [[0.0, 5.0], [5.0, 0.0]]),
        ("matrix coordinate real general\n2 2 3\n1 2 5\n1 2 0.5\n2 2 -1", [[0.0, 5.5], [0.0, -1.0]]),
    ] {
        assert_eq!(read("a.mtx", format!("%%MatrixMarket {rest}")).unwrap(), matrix(&expected), "{rest}");
    }
    assert_eq!(
        read("a.mtx", "%%MatrixMarket vector coordinate real general\n2 1\n2 7").unwrap(),
        matrix(&[[0.0], [7.0]])
    );
}

#[test]
fn a_bad_matrix_market_file_is_refused_with_its_line() {
    for (rest, cause) in [
        ("coordinate complex general\n1 1 1\n1 1 1 1", "line 1: the matrix is complex"),
        ("coordinate real general\n2 2 1\n3 1 1", "line 3: row 3 is outside 1 to 2"),
        ("coordinate real general\n2 2 1\n1 1 1e39", "line 3: 1e39 is too large"),
        ("coordinate real general\n2 2 2\n1 1 3e38\n1 1 3e38", "the sum at (1, 1) is too large"),
        ("coordinate real general\n2 2 1\n1 1 1 1", "line 3: \"1\" follows a complete entry"),
        (
            "coordinate real general\n2 2 99999999999999\n1 1 1",
            "line 3: the file ends after 1 of the 99999999999999",
        ),
        ("array real general\n999999999 999999999\n1", "line 3: the file ends after 1 of"),
        ("coordinate real general\n9999999999 9999999999 0", "line 2: too large to hold densely"),
        ("array real symmetric\n2 3\n1", "line 2: a matrix with a symmetry must be square"),
        ("array real general\n1 1\n1\n2", "line 4: more entries than the 1"),
    ] {
        assert_refused("a.mtx", format!("%%MatrixMarket matrix {rest}"), cause);
    }
    assert_refused("a.mtx.gz", "%%MatrixMarket matrix array real general", "gzip");
}

#[test]
fn a_few_bytes_of_matrix_market_cannot_claim_all_memory() {
    let file = tempfile::Builder::new().suffix(".mtx").tempfile().unwrap();
    std::fs::write(&file, "%%MatrixMarket matrix coordinate real general\n4000000000 1 1\n1 1 2\n").unwrap();
    crate::common::assert_refused(gpuslice::formats::read_sparse(&file), "it has 4000000000 rows");
    crate::common::assert_refused(gpuslice::formats::read_matrix(&file), "1 entries may declare 67108864");
}
