//! Text files: one with a single sensible reading gets it, and any other is refused.
#![cfg(feature = "formats")]

use gpuslice::formats::{Array, Reader, read_array, write_array};

fn read(reader: Reader, text: impl AsRef<[u8]>) -> gpuslice::Result<Array<f32>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.csv"), text).unwrap();
    reader.array(folder.path().join("a.csv"))
}

#[track_caller]
fn assert_reads(reader: Reader, text: &str, columns: usize, values: &[f32]) {
    let array = read(reader, text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    assert_eq!((array.shape[1], &array.values[..]), (columns, values), "{text:?}");
}

#[test]
fn a_table_is_read_as_programs_and_people_save_it() {
    const VALUES: [f32; 4] = [1.5, -2.0, 300.0, 0.25];
    for text in [
        "1.5,-2\n300,0.25",
        "\u{feff}1.5,-2\r\n300,0.25\r\n\r\n",
        "1.5,-2\r300,0.25\r",
        "x,y\n1.5, -2\n\n3e2, .25\n",
        "1.5,\t-2\n300,\t0.25\n",
        // Titles, comments and padding.
        "Results, run two\n\n\"x, m\",\"y\"\n\"1.5\",\"-2\"\n300,0.25,\n,\n",
        "2024 results,\n,\nx,y\n1.5,-2\n300,0.25\n",
        ",Results,\n1.5,-2\n300,0.25\n",
        "Results of run 7\n1.5 -2\n300 0.25\n",
        "2024 results, final\nx y\n1.5 -2\n300 0.25\n",
        "Results\n1.5,-2\n300,0.25\n",
        "Samples,2,of,each\nx,y\n1.5,-2\n300,0.25\n",
        "1.5,-2 # first, of two\n300,0.25\n",
        "% from MATLAB\n   1.5e+00  -2.0e+00 % first\n   3.0e+02   2.5e-01\n",
        "# x y\n  1.5   \u{2212}2\n+300  0.25\n",
        // Decimal commas.
        "x;y\n1,5;-2\n300;0,25\n",
        "\"1,5\",-2\n300,\"0,25\"\n",
        "1,5\t-2\n300\t0,25\n",
        "1,5 -2\n300 0,25\n",
        // Labels from pandas.
        ",0,1\n0,1.5,-2\n1,300,0.25\n",
        "\tx\ty\n7\t1.5\t-2\n3\t300\t0.25\n",
        ",Unnamed: 0,x,y\n0,0,1.5,-2\n1,1,300,0.25\n",
        ",,0,1\na,0,1.5,-2\na,1,300,0.25\n",
        "Unnamed: 0,0,1\n0,1.5,-2\n1,300,0.25\n",
        "city,kind,x,y\nNew York,a,1.5,-2\nOslo,b,300,0.25\n",
        "date,x,y\n2024-01-01,1.5,-2\n2024-01-02 12:00:00,300,0.25\n",
        ",a,a\n,x,y\nid,,\n0,1.5,-2\n1,300,0.25\n",
        ",2019,2020\na,1.5,-2\nb,300,0.25\n",
        "#,x,y\n1,1.5,-2\n2,300,0.25\n",
        ",a,a\n,1,2\n7,1.5,-2\n3,300,0.25\n",
        ",v,v\ng,a,b\nk,,\n10,1.5,-2\n20,300,0.25\n",
        "a,1.5,-2\nb,300,0.25\n",
        "x y\n1,5 -2,0\n300,0 0,25\n",
        // Names and labels from R.
        "\"10\",\"20\"\n1.5,-2\n300,0.25\n",
        "\"1\" \"2\"\n\"1\" 1.5 -2\n\"2\" 300 0.25\n",
        "\"\",\"V1\",\"V2\"\n\"a\",1.5,-2\n\"b\",300,0.25\n",
        "\"\";\"V1\";\"V2\"\n\"1\";1,5;-2\n\"2\";300;0,25\n",
        "\"V1\" \"V2\"\n\"1\" 1.5 -2\n\"2\" 300 0.25\n",
        "\"x m\" \"y\"\n\"a b\" 1.5 -2\n\"7\" 300 0.25\n",
        "V1\tV2\n1\t1.5\t-2\n2\t300\t0.25\n",
    ] {
        assert_reads(Reader::new(), text, 2, &VALUES);
    }
    let utf16: Vec<u8> =
        "\u{feff}1.5\t-2\r\n300\t0.25\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(Reader::new(), utf16).unwrap().values, VALUES);
    for text in [
        "\"x\"\n1,5\n-2\n300\n0,25\n",
        "mean value\n1.5\n-2\n300\n0.25\n\n",
        ",0\n0,1.5\n1,-2\n2,300\n3,0.25",
    ] {
        assert_reads(Reader::new(), text, 1, &VALUES);
    }
    assert_reads(Reader::new(), "x\n1,5\n2,25\n", 1, &[1.5, 2.25]);
    assert_reads(Reader::new(), "\"x\"\n\"1\" 5\n\"2\" 7\n", 1, &[5.0, 7.0]);
    assert_reads(Reader::new(), "True,FALSE,true", 3, &[1.0, 0.0, 1.0]);
    assert_reads(Reader::new(), "0,1\n1,0", 2, &[0.0, 1.0, 1.0, 0.0]);
    assert_eq!(read(Reader::new(), "# b a\n1 2").unwrap().column_names, ["b", "a"]);
    assert_eq!(read(Reader::new(), ",b,a\n0,1,2").unwrap().column_names, ["b", "a"]);
}

#[test]
fn a_table_with_two_readings_is_refused_and_an_option_picks_each() {
    let header: (_, fn(Reader, bool) -> Reader) = ("header", Reader::header);
    let labels: (_, fn(Reader, bool) -> Reader) = ("row-labels", Reader::row_labels);
    type Reading = (usize, &'static [f32]);
    let cases: [(_, &str, Reading, Reading); 13] = [
        (header, "0,1,2\n7,8,9", (3, &[7.0, 8.0, 9.0]), (3, &[0.0, 1.0, 2.0, 7.0, 8.0, 9.0])),
        (header, "0,1\n7.5,8.0", (2, &[7.5, 8.0]), (2, &[0.0, 1.0, 7.5, 8.0])),
        (header, "0\n7.5", (1, &[7.5]), (1, &[0.0, 7.5])),
        (header, "name,2019,2020\na,7,8", (2, &[7.0, 8.0]), (2, &[2019.0, 2020.0, 7.0, 8.0])),
        (header, "Mean value\n1,5\n3,5", (1, &[1.5, 3.5]), (2, &[1.0, 5.0, 3.0, 5.0])),
        (header, "g,10,20\na,7,8", (2, &[7.0, 8.0]), (2, &[10.0, 20.0, 7.0, 8.0])),
        (header, "v,v\n10,20\n7,8", (2, &[7.0, 8.0]), (2, &[10.0, 20.0, 7.0, 8.0])),
        (header, "0\nTrue\n1e-5", (1, &[1.0, 1e-5]), (1, &[0.0, 1.0, 1e-5])),
        (labels, "k,,v\n10,0.5,7", (1, &[7.0]), (3, &[10.0, 0.5, 7.0])),
        (labels, "t,x\n0,7\n1,8", (1, &[7.0, 8.0]), (2, &[0.0, 7.0, 1.0, 8.0])),
        (labels, "user_id,x\n17,7\n42,8", (1, &[7.0, 8.0]), (2, &[17.0, 7.0, 42.0, 8.0])),
        (labels, "0,7.5\n1,8.5\n2,9.5", (1, &[7.5, 8.5, 9.5]), (2, &[0.0, 7.5, 1.0, 8.5, 2.0, 9.5])),
        (
            labels,
            "i,j,x\n0,0,7\n0,1,8\n1,0,9",
            (1, &[7.0, 8.0, 9.0]),
            (3, &[0., 0., 7., 0., 1., 8., 1., 0., 9.]),
        ),
    ];
    for ((name, option), text, with, without) in cases {
        let message = read(Reader::new(), text).expect_err(text).to_string();
        assert!(
            message.contains(&format!("--{name}")) && message.contains(&format!("--no-{name}")),
            "{message}"
        );
        assert_reads(option(Reader::new(), true), text, with.0, with.1);
        assert_reads(option(Reader::new(), false), text, without.0, without.1);
    }
    assert_reads(Reader::new().header(true).row_labels(true), "9,10,20\n5,7,8", 2, &[7.0, 8.0]);
    assert_reads(Reader::new().header(true), "Title\n10,20\n5.5,7", 2, &[5.5, 7.0]);
    assert_reads(Reader::new().header(true), "x,y\n5,7", 2, &[5.0, 7.0]);
}

#[test]
fn a_broken_table_is_refused_with_its_place() {
    for (text, cause) in [
        ("1,2\n3\n5,6", "line 2: 1 values, but line 1 has 2"),
        ("1,,3\n4,5,6", "line 1, column 2: the value is missing"),
        (",2,3\n4,5,6\n7,8,9", "line 1, column 1: the value is missing"),
        ("1,oops\n3,4", "line 1, column 2: \"oops\" is not a number"),
        ("oops,2\n3,4", "line 1, column 1: \"oops\" is not a number"),
        ("1,2\n#DIV/0!,4", "line 2, column 1: \"#DIV/0!\" is not a number"),
        ("#N/A,#REF!\n3,4", "line 1, column 1"),
        ("x,y,z\n1,2,\n3,4,", "line 2: 2 values, but the header in line 1 has 3 names"),
        ("NA,NA\n3,4", "line 1, column 1"),
        ("x\n<0.01\n2.5", "line 2, column 1: \"<0.01\""),
        ("5%,1\n6 %,2", "line 1, column 1"),
        ("$5,1\n$6,2", "line 1, column 1"),
        ("x,y\n1,2\n,\n3,4", "line 3: the row's values are missing"),
        (",x,y\n2020-01-01,,\n2020-01-02,3,4", "line 2: the row's values are missing"),
        (",0,1\na,,\nb,3,4", "line 2"),
        ("a,,\nb,4,3\nc,6,5", "line 1: the row's values are missing"),
        ("x,y,z\n,0,1\n0,1,1\n1,1,0", "line 2, column 1: the value is missing"),
        (",x\n#1,2\nb,3", "line 2: this could be a comment or a row"),
        ("x\n1\n#####\n3", "line 3: this could be a comment or a row"),
        ("1,2;\n3,4;", "separate values or mark decimals"),
        ("x,y\n,\n3,4", "line 2: the row's values are missing"),
        ("\t\n3\t4", "line 1: the row's values are missing"),
        ("1\n\n3", "line 2: the row's values are missing"),
        ("x\n1\n\"\"\n", "line 3: the row's values are missing"),
        ("a,b\n1.5,2\nSource: lab; 2024", "line 3, column 1"),
        ("x,y\n1,1e39", "line 2, column 2: 1e39 is too large"),
        ("(1+2j) (3+0j)", "is complex"),
        ("1,234;5\n6;7", "decimals or thousands"),
        ("1 234,5;2 345,6", "is not a number"),
        ("x,y\n", "holds no numbers"),
    ] {
        let message = read(Reader::new(), text).expect_err(text).to_string();
        assert!(message.contains("a.csv") && message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn floats_that_count_from_zero_are_written_so_that_they_read_back() {
    let folder = tempfile::tempdir().unwrap();
    for (shape, values) in [
        ([2, 3], [0.0_f32, 1., 2., 3., 4., 5.]),
        ([3, 2], [0., 0.5, 1., 0.5, 2., 0.5]),
        ([6, 1], [0., 0.5, 0.5, 0.5, 0.5, 0.5]),
    ] {
        write_array(folder.path().join("a.csv"), &shape, &values).unwrap();
        assert_eq!(read_array::<f32>(folder.path().join("a.csv")).unwrap().values, values);
    }
}
