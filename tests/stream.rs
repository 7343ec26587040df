//! A real-time stream. No test depends on speed: each waits for the worker, or stops it, by hand.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::assert_refused;
use common::audio::{assert_filtered, convolved, decaying, noise};
use gpuslice::{Engine, Fault, Kernel, Procedure, Stream};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[allow(unsafe_code)]
// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: likewise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_output_is_the_filtered_input_at_a_fixed_delay_or_silence_that_is_counted() {
    const BLOCK: usize = 128;
    let (engine, signal, response) = (Engine::new().unwrap(), noise(2 * 30_000, 1), decaying(1000, 1));
    // The worker stops here while the test holds the gate.
    let gate = Arc::new(Mutex::new(()));
    let held = Arc::clone(&gate);
    let procedure = Procedure::fir(&response, 1, 2)
        .unwrap()
        .stages_for(move |_| held.lock().map(|_| Vec::new()).unwrap());
    let mut stream = Stream::builder(48_000)
        .block(BLOCK)
        .latency_blocks(3)
        .open(engine.instantiate(&procedure).unwrap())
        .unwrap();
    let (mut output, mut closed, mut on_time) = (vec![1.0; signal.len()], None, 0);
    for (turn, (input, output)) in signal.chunks(2 * 100).zip(output.chunks_mut(2 * 100)).enumerate() {
        match turn {
            50 => closed = Some(gate.lock().unwrap()),
            70 => drop(closed.take()),
            100 => engine.inject(Fault::DeviceLoss, 0),
            _ => {}
        }
        let before = ALLOCATIONS.get();
        let is_on_time = stream.process(input, output);
        assert!(ALLOCATIONS.get() == before && !(is_on_time && turn == 69));
        on_time += usize::from(is_on_time && turn > 100);
        std::thread::sleep(Duration::from_millis(if is_on_time || closed.is_some() { 2 } else { 100 }));
    }
    let delayed = [vec![0.0; 2 * stream.latency()], convolved(&signal, 2, &response, 1)].concat();
    let exact: Vec<_> =
        output.iter().zip(&delayed).map(|(&got, &exact)| if got == 0.0 { 0.0 } else { exact }).collect();
    assert_filtered(&output, &exact);
    let silent =
        output.chunks(2 * BLOCK).skip(3).filter(|block| block.as_chunks().0.contains(&[0.0; 2])).count();
    assert!(on_time > 0 && stream.late_blocks().count() == silent as u64 && stream.latency() == 3 * BLOCK);
    assert_eq!(stream.close().unwrap().save().unwrap().frames(), 30_000 / 128 * 128);
}

#[test]
fn a_stream_needs_one_signal_in_and_one_out() {
    let (engine, idle) =
        (common::engine(), Kernel::new("idle", "@compute @workgroup_size(1) fn main() {}").unwrap());
    let open = |builder: gpuslice::StreamBuilder, procedure: Procedure| {
        builder.open(engine.instantiate(&procedure).unwrap())
    };
    assert_refused(
        open(Stream::builder(48_000), Procedure::new("idle").stage(idle.workgroups([1]))),
        "one input and one output",
    );
    assert_refused(
        open(Stream::builder(48_000).block(0), Procedure::fir(&[1.0], 1, 1).unwrap()),
        "blocks of 0",
    );
}
