//! `gpuslice filter`
#![cfg(feature = "cli")]

use crate::common::audio::{NOTCH, assert_filtered, cascaded, convolved, decaying};
use crate::common::command::Folder;
use gpuslice::formats::WavReader;

/// A file with a chunk of odd length before its samples. `tag` is 1 for integers and 3 for floats.
fn wav([tag, bits, channels]: [u16; 3], rate: u32, extensible: bool, data: &[u8]) -> Vec<u8> {
    let chunk = |name: &[u8], body: &[u8]| {
        [name, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
    };
    let (frame, words) = (channels * bits / 8, |words: &[u16]| bytemuck::cast_slice(words).to_vec());
    let rates = bytemuck::bytes_of(&[rate, rate * u32::from(frame)]).to_vec();
    let mut format =
        [words(&[if extensible { 0xfffe } else { tag }, channels]), rates, words(&[frame, bits])].concat();
    if extensible {
        format.extend(words(&[22, bits, 3, 0, tag, 0, 0, 0x10, 0x80, 0xaa00, 0x3800, 0x719b]));
    }
    chunk(
        b"RIFF",
        &[b"WAVE".to_vec(), chunk(b"fmt ", &format), chunk(b"LIST", b"INFOa"), chunk(b"data", data)].concat(),
    )
}

fn floats(samples: &[f32], channels: u16, rate: u32) -> Vec<u8> {
    wav([3, 32, channels], rate, false, bytemuck::cast_slice(samples))
}

fn result(folder: &Folder) -> Vec<f32> {
    let mut file = WavReader::open(folder.path("out.wav")).unwrap();
    assert_eq!((file.rate(), file.channels()), (44_100, 2));
    file.read(usize::MAX).unwrap()
}

#[test]
fn every_kind_of_sample_is_convolved_with_its_tail() {
    let (levels, response): (Vec<_>, _) =
        ((0..2 * 1500).map(|at: i32| (at * 37 % 255 - 127) as i8).collect(), decaying(700, 1));
    let mut signal: Vec<_> = levels.iter().map(|&level| f32::from(level) / 128.0).collect();
    let integers = |bytes: usize| {
        levels
            .iter()
            .flat_map(|&level| (i32::from(level) << 24).to_le_bytes()[4 - bytes..].to_vec())
            .collect()
    };
    let kinds: [(_, _, Vec<u8>); 6] = [
        (1, 8, levels.iter().map(|&level| level as u8 ^ 128).collect()),
        (1, 16, integers(2)),
        (1, 24, integers(3)),
        (1, 32, integers(4)),
        (3, 64, signal.iter().flat_map(|&sample| f64::from(sample).to_le_bytes()).collect()),
        (3, 32, bytemuck::cast_slice(&signal).to_vec()),
    ];
    signal.resize(2 * (1500 + 699), 0.0);
    let exact = convolved(&signal, 2, &response, 1);
    for ((tag, bits, data), extensible) in kinds.iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let folder = Folder::new()
            .with("in.WAV", wav([*tag, *bits, 2], 44_100, extensible, data))
            .with("ir.wav", floats(&response, 1, 44_100));
        folder.succeed(&format!(
            "filter in.WAV --convolve ir.wav -o out.wav {}",
            if extensible { "--block 100" } else { "--device cpu" }
        ));
        assert_filtered(&result(&folder), &exact);
    }
}

#[test]
fn a_long_response_gets_long_partitions_unless_the_blocks_are_short() {
    let (response, mut signal) = (decaying(20_000, 1), decaying(900, 2));
    let folder =
        Folder::new().with("in.wav", floats(&signal, 2, 44_100)).with("ir.wav", floats(&response, 1, 44_100));
    signal.resize(2 * (900 + 19_999), 0.0);
    let exact = convolved(&signal, 2, &response, 1);
    for (option, is_long) in
        [("", true), ("--block 5000", true), ("--block 1000", false), ("--block 1024", true)]
    {
        folder.succeed(&format!("filter in.wav --convolve ir.wav {option} -o out.wav --report r.json"));
        assert_filtered(&result(&folder), &exact);
        assert_eq!(folder.json("r.json")["kernels"].to_string().contains("split_nodes"), is_long, "{option}");
    }
}

#[test]
fn sections_come_from_text_and_the_report_covers_every_block() {
    let (signal, row) = (decaying(5000, 2), NOTCH[0].map(|coefficient| coefficient.to_string()).join(" "));
    // As it comes out of a pipe, with no size for its samples.
    let mut file = floats(&signal, 2, 44_100);
    let size_at = file.len() - size_of_val(&signal[..]) - 4;
    file[size_at..][..4].fill(255);
    let folder =
        Folder::new().with("in.wav", file).with("sos.txt", format!("# b0 b1 b2 a0 a1 a2\n{row}\n{row}\n"));
    folder.succeed("filter in.wav --sos sos.txt --block 250 -o out.wav --report r.json");
    assert_filtered(&result(&folder), &cascaded(&signal, 2, &[NOTCH[0]; 2]));
    assert!(folder.json("r.json")["slices"].as_u64() >= Some(20));
}

#[test]
fn wrong_input_names_the_file_and_writes_nothing() {
    let whole = floats(&[0.5; 2000], 2, 44_100);
    let folder = Folder::new()
        .with("in.wav", &whole)
        .with("cut.wav", &whole[..whole.len() - 80])
        .with("nan.wav", floats(&[0.0, 0.0, 0.0, f32::NAN], 2, 44_100))
        .with("fast.wav", floats(&[1.0], 1, 48_000))
        .with("three.wav", floats(&[1.0; 3], 3, 44_100))
        .with("five.txt", "1 0 0 0 0")
        .with("good.txt", "1 0 0 1 0 0");
    for (arguments, cause) in [
        ("in.wav --convolve fast.wav", "fast.wav is at 48000 Hz and in.wav is at 44100 Hz"),
        ("in.wav --convolve three.wav", "three.wav: the response has 3 channels and the signal 2"),
        ("in.wav --sos five.txt", "five.txt: has shape [1, 5]"),
        ("cut.wav --sos good.txt --block 100", "cut.wav: is cut short: it has 990 of its 1000 frames"),
        ("nan.wav --sos good.txt", "nan.wav: frame 1 has the sample NaN"),
        ("good.txt --sos good.txt", "good.txt: is not a WAV file"),
    ] {
        folder.fail(&format!("filter {arguments} -o out.wav"), 2, cause);
    }
    assert!(!folder.path("out.wav").exists());
}

#[test]
fn a_response_may_be_stereo_for_a_mono_sound_or_true_stereo() {
    let folder = Folder::new()
        .with("mono.wav", floats(&[1.0, 2.0], 1, 44_100))
        .with("two.wav", floats(&[1.0, 2.0], 2, 44_100));
    let folder = folder.with("four.wav", floats(&[1.0, 3.0, 5.0, 7.0], 4, 44_100));
    for (sound, response, expected) in
        [("mono", "two", &[1.0, 2.0, 2.0, 4.0][..]), ("two", "four", &[11.0, 17.0])]
    {
        folder.succeed(&format!("filter {sound}.wav --convolve {response}.wav -o out.wav"));
        approx::assert_abs_diff_eq!(&result(&folder)[..], expected, epsilon = 1e-4);
    }
    assert!(folder.succeed("filter two.wav --convolve four.wav -o -").stdout == folder.read("out.wav"));
}

#[test]
fn a_header_that_names_the_coefficients_is_obeyed() {
    let folder = Folder::new().with("in.wav", floats(&[1.0, 0.0, 0.0, 0.0], 2, 44_100));
    for sections in [
        "a0,a1,a2,b0,b1,b2\n1,-0.5,0,0.5,0.25,0",
        "# b0 b1 b2 a1 a2\n0.5 0.25 0 -0.5 0",
        "# columns: a0,a1,a2,b0,b1,b2\n# at 48 kHz\n1 -0.5 0 0.5 0.25 0",
    ] {
        std::fs::write(folder.path("s.csv"), sections).unwrap();
        folder.succeed("filter in.wav --sos s.csv -o out.wav");
        approx::assert_abs_diff_eq!(&result(&folder)[..], &[0.5, 0.0, 0.5, 0.0][..], epsilon = 1e-6);
    }
    folder.with("s.csv", "b0,b1,b2,a1,a2,gain\n1,0,0,1,0,0").fail(
        "filter in.wav --sos s.csv -o out.wav",
        2,
        "in any order",
    );
}

#[test]
fn a_recording_is_read_whole_whatever_became_of_its_sizes() {
    let (samples, folder) = ([0.25; 6], Folder::new());
    let good = floats(&samples, 2, 44_100);
    let at = good.len() - 28;
    let sized = |size: u32| [&good[..at], &size.to_le_bytes(), &good[at + 4..]].concat();
    let long_sizes = [&b"ds64\x1c\0\0\0"[..], bytemuck::bytes_of(&[0_u64, 24, 3]), &[0; 4]].concat();
    let rf64 =
        [b"RF64\xff\xff\xff\xffWAVE", &long_sizes[..], &sized(u32::MAX)[12..], b"LIST\0\0\0\0"].concat();
    let open = |bytes: &[u8]| {
        std::fs::write(folder.path("a.wav"), bytes).unwrap();
        WavReader::open(folder.path("a.wav"))
    };
    for bytes in
        [sized(0), sized(u32::MAX), sized(0x7fff_f000), rf64, [&good[..], b"TAG and a title"].concat()]
    {
        assert_eq!(open(&bytes).unwrap().read(99).unwrap(), samples);
    }
    assert_eq!(open(&[&floats(&[], 2, 44_100)[..], b"LIST\0\0\0\0"].concat()).unwrap().frames(), 0);
    crate::common::assert_refused(open(&sized(8)), "16 more bytes follow");
    let mut narrow = wav([1, 32, 1], 44_100, false, &[0; 8]);
    narrow[34] = 24;
    crate::common::assert_refused(open(&narrow), "contradicts itself");

    // These files have holes, so they take no room.
    let large = gpuslice::formats::wav_header(44_100, 2, 600_000_000).unwrap();
    assert!(large.starts_with(b"RF64"));
    for header in [&large[..], &sized(0x7fff_ffff)[..at + 4]].into_iter().filter(|_| cfg!(unix)) {
        let mut file = std::fs::File::create(folder.path("a.wav")).unwrap();
        std::io::Write::write_all(&mut file, header).unwrap();
        file.set_len(header.len() as u64 + 8 * 600_000_000).unwrap();
        assert_eq!(WavReader::open(folder.path("a.wav")).unwrap().frames(), 600_000_000);
    }
}
