//! The decoder, on messages that are whole, cut short and damaged.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn message(values: &[f32], name: &str) -> Vec<u8> {
    let mut payload = Payload::of(name, values);
    payload.add("", name.as_bytes());
    let request = Request::Call(Call {
        instance: 3,
        frames: Some(values.len()),
        set: Settings::default(),
        stages: None,
    });
    let mut bytes = Vec::new();
    write_message(&mut bytes, (7, &Envelope::from(request), &payload), MAX_HEADER_BYTES)
        .map(|()| bytes)
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_message_reads_back_whole_or_not_at_all(values in prop::collection::vec(-1e9_f32..1e9, 0..40), name in ".{0,9}", cut: prop::sample::Index) {
        let bytes = message(&values, &name);
        let [(envelope, arrays)] = &decode(&bytes)[..] else { panic!("there is not one message") };
        let is_it = matches!(envelope.request, Request::Call(Call { instance: 3, frames, .. }) if frames == Some(values.len()));
        prop_assert!(is_it && arrays[0].label.name == name);
        prop_assert_eq!((arrays[0].values::<f32>().unwrap(), arrays[1].bytes()), (&values[..], name.as_bytes()));
        prop_assert!(decode(&bytes[..cut.index(bytes.len())]).is_empty());
    }

    #[test]
    fn damage_never_yields_more_bytes_than_arrived(edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9]{1,19}|[-{}\\[\\]\",:e.]|.?"), 1..4)) {
        let mut bytes = message(&[1.0; 9], "input");
        let arrays = bytes.split_off(bytes.len() - 41);
        for (at, text) in edits {
            let at = 4 + at.index(bytes.len() - 4);
            bytes.splice(at..=at, text.bytes());
        }
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        let read = decode(&[bytes, arrays].concat());
        prop_assert!(read.iter().flat_map(|(_, arrays)| arrays).map(|array| array.bytes().len()).sum::<usize>() <= 41);
    }
}

#[test]
fn an_array_that_is_only_claimed_is_not_allocated() {
    let label = Label { name: String::new(), element: Element::F64, length: usize::MAX / 16 };
    assert_eq!(
        Array::read(label, &mut &[0; 100_000][..]).unwrap_err().kind(),
        std::io::ErrorKind::UnexpectedEof
    );
}

#[test]
fn every_request_and_field_of_version_1_is_still_read() {
    for header in include_str!("../../tests/data/v1/requests.jsonl").lines() {
        let bytes = [&(header.len() as u32).to_le_bytes(), header.as_bytes()].concat();
        assert_eq!(decode(&bytes).len(), 1, "{header}");
    }
}
