//! The built-in procedures.

use crate::common::audio::{
    HIGH_PASS, LOW_PASS, NOTCH, assert_filtered, cascaded, cascaded_exactly, convolved, decaying, noise,
};
use crate::common::{assert_refused, engine, engine_with_slices_of};
use gpuslice::{Engine, Fault, Instance, Procedure};

/// Filters a signal in blocks of the given numbers of samples, over and over, with several calls in flight.
fn filter(
    instance: &mut Instance,
    signal: &[f32],
    blocks: &[usize],
    mut before: impl FnMut(usize),
) -> Vec<f32> {
    let (mut rest, mut calls, mut output) = (signal, std::collections::VecDeque::new(), Vec::new());
    for &len in blocks.iter().cycle() {
        before(signal.len() - rest.len());
        let Some(block) = rest.split_off(..len.min(rest.len())).filter(|block| !block.is_empty()) else {
            break;
        };
        calls.push_back(instance.call().input("input", block).spawn().unwrap());
        if calls.len() > 4 {
            output.extend(calls.pop_front().unwrap().wait().unwrap().take::<f32>("output").unwrap());
        }
    }
    calls.into_iter().for_each(|call| output.extend(call.wait().unwrap().take::<f32>("output").unwrap()));
    output
}

#[test]
fn noise_in_blocks_is_within_90_db_also_across_a_loss() {
    let (signal, response, engine) = (noise(60_000, 1), decaying(48_000, 1), Engine::new().unwrap());
    let cascade =
        |sections: &[[f64; 6]]| (Procedure::biquads(sections, 1).unwrap(), cascaded(&signal, 1, sections));
    let fir = (Procedure::fir(&response, 1, 1).unwrap(), convolved(&signal, 1, &response, 1));
    for (name, (procedure, exact)) in [
        ("FIR", fir),
        ("high-pass", cascade(&HIGH_PASS)),
        ("notch", cascade(&NOTCH)),
        ("low-pass", cascade(&LOW_PASS)),
    ] {
        for block in [64, 256, 1000] {
            let clean = filter(&mut engine.instantiate(&procedure).unwrap(), &signal, &[block], drop);
            println!("{name} in blocks of {block}: {:.1} dB", assert_filtered(&clean, &exact));
            engine.start_trace();
            let lose = |at: usize| {
                if (40_000..40_000 + block).contains(&at) {
                    engine.inject(Fault::DeviceLoss, 1);
                }
            };
            assert!(
                filter(&mut engine.instantiate(&procedure).unwrap(), &signal, &[block], lose) == clean,
                "{name}, {block}"
            );
            let mut trace = Vec::new();
            engine.stop_trace().write(&mut trace).unwrap();
            assert!(String::from_utf8(trace).unwrap().contains("the device was lost"));
        }
    }
}

fn engines() -> Vec<Engine> {
    let cpu = cfg!(feature = "cpu").then(|| Engine::builder().device("cpu").build().unwrap());
    cpu.into_iter().chain([engine().clone()]).collect()
}

#[test]
fn any_channels_any_response_and_any_run_of_block_lengths_work_on_each_device() {
    for (channels, response_channels, taps) in [(1, 1, 1), (3, 1, 257), (3, 3, 1500), (70, 70, 40)] {
        let frames = if channels < 9 { 22_000 } else { 700 };
        let (signal, response) = (noise(frames * channels, 2), decaying(taps, response_channels));
        let blocks = [1, 255, 256, 3, 513, 17_000, 64].map(|frames| frames * channels);
        // A first-order section, one without poles, and one whose a0 is not 1.
        let sections =
            [[0.3, 0.3, 0.0, 1.0, -0.4, 0.0], [1.0, -2.0, 0.5, 1.0, 0.0, 0.0], NOTCH[0].map(|c| -3.0 * c)];
        for engine in engines() {
            let run = |procedure: gpuslice::Result<Procedure>| {
                filter(&mut engine.instantiate(&procedure.unwrap()).unwrap(), &signal, &blocks, drop)
            };
            let exact = convolved(&signal, channels, &response, response_channels);
            assert_filtered(&run(Procedure::fir(&response, response_channels, channels)), &exact);
            for block in [0, 3000] {
                assert_filtered(
                    &run(Procedure::fir_in_blocks(&response, response_channels, channels, block)),
                    &exact,
                );
            }
            assert_filtered(
                &run(Procedure::biquads(&sections, channels)),
                &cascaded(&signal, channels, &sections),
            );
        }
    }
}

/// Each channel keeps 128 KiB of spectra, so the last three go past the 128 MiB that a binding may hold.
#[test]
fn a_filter_may_have_more_state_than_a_binding_holds() {
    const CHANNELS: usize = 1027;
    let signal = noise(300 * CHANNELS, 4);
    for response_channels in [1, CHANNELS] {
        let response = noise(5 * response_channels, 5);
        let fir = Procedure::fir(&response, response_channels, CHANNELS).unwrap();
        let exact = convolved(&signal, CHANNELS, &response, response_channels);
        for engine in engines() {
            let blocks = [20 * CHANNELS, 280 * CHANNELS];
            assert_filtered(&filter(&mut engine.instantiate(&fir).unwrap(), &signal, &blocks, drop), &exact);
        }
    }
}

#[test]
fn a_response_of_ten_seconds_comes_out_whole() {
    let (response, mut impulse) = (decaying(480_000, 1), vec![0.0; 480_100]);
    impulse[100] = 1.0;
    let mut instance = engine().instantiate(&Procedure::fir(&response, 1, 1).unwrap()).unwrap();
    let exact: Vec<_> = [0.0; 100].iter().chain(&response).map(|&tap| f64::from(tap)).collect();
    assert_filtered(&filter(&mut instance, &impulse, &[100_000], drop), &exact);
}

/// The signal is silent but for a few frames, so that float64 can give every sample of the output.
#[test]
fn long_blocks_are_within_90_db_for_every_length_of_partition_on_each_device() {
    for (taps, block) in
        [(9000, 4096), (48_000, 1 << 16), (480_000, 1 << 17), (1 << 21, 1 << 20), (70_000, 1024)]
    {
        let (response, frames) = (decaying(taps, 1), taps + taps / 2);
        let (mut signal, mut exact, mut rng) =
            (vec![0.0; frames], vec![0.0; frames], fastrand::Rng::with_seed(1));
        for (at, sample) in
            std::iter::once(0).chain(std::iter::repeat_with(|| rng.usize(..frames))).zip(noise(16, 2))
        {
            signal[at] += sample;
            exact[at..]
                .iter_mut()
                .zip(&response)
                .for_each(|(sum, &tap)| *sum += f64::from(sample) * f64::from(tap));
        }
        let fir = Procedure::fir_in_blocks(&response, 1, 1, block).unwrap();
        for engine in engines() {
            let output =
                filter(&mut engine.instantiate(&fir).unwrap(), &signal, &[block, 7, 2 * block], drop);
            println!("{taps} taps in blocks of {block}: {:.1} dB", assert_filtered(&output, &exact));
        }
    }
}

#[test]
fn long_blocks_of_noise_have_the_same_bits_however_they_are_sliced_or_recovered() {
    let (signal, response) = (noise(2 * 40_000, 6), decaying(10_000, 2));
    let fir = Procedure::fir_in_blocks(&response, 2, 2, 8192).unwrap();
    let whole = filter(&mut engine().instantiate(&fir).unwrap(), &signal, &[2 * 8192], drop);
    assert_filtered(&whole, &convolved(&signal, 2, &response, 2));
    let engine = engine_with_slices_of(0.2);
    for fault in [Fault::DeviceLoss, Fault::CutSlice] {
        let (mut instance, mut output, mut recoveries) = (engine.instantiate(&fir).unwrap(), Vec::new(), 0);
        for (at, block) in signal.chunks(2 * 8192).enumerate() {
            if at == 2 {
                engine.inject(fault, 2);
            }
            let call = instance.call().input("input", block).spawn().unwrap();
            let control = call.control();
            output.extend(call.wait().unwrap().take::<f32>("output").unwrap());
            recoveries += control.report().recoveries;
        }
        assert!(output == whole && recoveries > 0, "{fault:?}");
    }
}

/// Each channel keeps 2 MiB of spectra, so the last one goes past the 128 MiB that a binding may hold.
#[test]
fn long_blocks_may_have_more_state_than_a_binding_holds() {
    const CHANNELS: usize = 65;
    let signal = noise(1500 * CHANNELS, 4);
    for response_channels in [1, CHANNELS] {
        let response = noise(5 * response_channels, 5);
        let fir = Procedure::fir_in_blocks(&response, response_channels, CHANNELS, usize::MAX).unwrap();
        let exact = convolved(&signal, CHANNELS, &response, response_channels);
        for engine in engines() {
            assert_filtered(
                &filter(&mut engine.instantiate(&fir).unwrap(), &signal, &[800 * CHANNELS], drop),
                &exact,
            );
        }
    }
}

#[test]
fn a_gain_that_f32_cannot_hold_in_the_first_section_is_spread() {
    let mut sections = [LOW_PASS, LOW_PASS, LOW_PASS].concat();
    (1..3).for_each(|copy| {
        (0..3).for_each(|at| {
            sections[0][at] *=
                std::mem::replace(&mut sections[4 * copy][at], [1.0, 2.0, 1.0][at]) / [1.0, 2.0, 1.0][at]
        })
    });
    assert!(sections[0][0] < 1e-46);
    let (signal, mut instance) =
        (noise(20_000, 3), engine().instantiate(&Procedure::biquads(&sections, 1).unwrap()).unwrap());
    assert_filtered(&filter(&mut instance, &signal, &[4096], drop), &cascaded(&signal, 1, &sections));
}

#[test]
fn switching_state_away_and_back_continues_exactly_and_on_another_device_closely() {
    let (signal, response) = (noise(2 * 5000, 4), decaying(3000, 2));
    let in_blocks = Procedure::fir_in_blocks(&response, 2, 2, 1024);
    for procedure in
        [Procedure::fir(&response, 2, 2), in_blocks, Procedure::biquads(&LOW_PASS, 2)].map(Result::unwrap)
    {
        let mut instance = engine().instantiate(&procedure).unwrap();
        let whole = filter(&mut instance, &signal, &[2 * 300], drop);
        instance.reset().unwrap();
        assert!(filter(&mut instance, &signal[..2 * 2100], &[2 * 300], drop) == whole[..2 * 2100]);
        let saved = gpuslice::SavedState::from_bytes(&instance.save().unwrap().to_bytes()).unwrap();
        filter(&mut instance, &noise(2 * 777, 5), &[2 * 777], drop);
        instance.restore(&saved).unwrap();
        assert!(filter(&mut instance, &signal[2 * 2100..], &[2 * 300], drop) == whole[2 * 2100..]);
        for engine in engines() {
            let mut other = engine.instantiate(&procedure).unwrap();
            other.restore(&saved).unwrap();
            let exact: Vec<_> = whole[2 * 2100..].iter().map(|&sample| f64::from(sample)).collect();
            assert_filtered(&filter(&mut other, &signal[2 * 2100..], &[2 * 999], drop), &exact);
        }
    }
}

#[test]
fn bad_filters_are_refused_with_the_cause() {
    assert_refused(Procedure::fir(&[], 1, 1), "1 to 2097152 frames, not 0");
    assert_refused(Procedure::fir(&[1.0; 6], 2, 3), "2 channels and the signal 3");
    assert_refused(Procedure::fir(&[1.0, 1.0, 1.0, f32::NAN], 2, 2), "frame 1 of the response is NaN");
    assert_refused(Procedure::fir(&[1.0], 1, 0), "channels, not 0");
    assert_refused(Procedure::fir_in_blocks(&[], 1, 1, 4096), "1 to 2097152 frames, not 0");
    assert_refused(Procedure::biquads(&[], 1), "sections, not 0");
    assert_refused(
        Procedure::biquads(&[NOTCH[0], [1.0, 0.0, 0.0, 1.0, -2.0, 1.01]], 1),
        "section 1 (counting from 0) is not stable",
    );
    assert_refused(Procedure::biquads(&[[1.0, 0.0, 0.0, 0.0, 0.0, 0.0]], 1), "a0 of zero");
}

/// Butterworth, both Chebyshev, elliptic and Bessel designs of every band type, from `scripts/designs.py`.
#[cfg(feature = "formats")]
#[test]
fn every_classic_design_is_within_90_db_on_each_device() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/designs.npy");
    let (rows, engines) = (gpuslice::formats::read_array::<f64>(path).unwrap().values, engines());
    let designs: Vec<_> = rows.as_chunks::<7>().0.chunk_by(|one, next| one[0] == next[0]).collect();
    assert_eq!(designs.len(), 170);
    let mut worst = f64::MIN;
    for (number, design) in designs.into_iter().enumerate() {
        let sections: Vec<[f64; 6]> = design.iter().map(|row| row[1..].try_into().unwrap()).collect();
        let procedure =
            Procedure::biquads(&sections, 1).unwrap_or_else(|error| panic!("design {number}: {error}"));
        for engine in &engines {
            // The CPU has time for the ringing of the lowest filters.
            let frames = if engine.device().kind == gpuslice::DeviceKind::Cpu { 96_000 } else { 6000 };
            let signal = noise(frames, number as u64);
            let got = filter(&mut engine.instantiate(&procedure).unwrap(), &signal, &[5000], drop);
            println!("design {number} on {}", engine.device().name);
            worst = worst.max(assert_filtered(&got, &cascaded_exactly(&signal, &sections)));
        }
    }
    println!("the worst error is {worst:.1} dB");
}

#[test]
fn a_cascade_that_no_precision_can_compute_is_refused() {
    let ringing = [1.0, 0.0, 0.0, 1.0, 1.0, 1.0 - 1e-14];
    assert_refused(Procedure::biquads(&[ringing], 1), "cannot be computed to -90 dB");
    assert_refused(Procedure::biquads(&[[1e30, 0.0, 0.0, 1.0, 0.0, 0.0]; 2], 1), "beyond the range of f32");
}
