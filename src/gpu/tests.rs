//! What Metal and DX12 do, imposed on whichever device is here.

use std::sync::mpsc::channel;

use super::record::Encoded;
use super::*;
use crate::Watchdog;
use crate::channel::InboxReceiver;
use crate::kernel::{Options, Source, WHOLE, Window};
use crate::monitor::Monitor;
use crate::scheduler::{Command, Scheduler, Settings, SharedScheduler};

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

fn open() -> (Gpu, InboxReceiver) {
    let (inbox, receiver) = Inbox::new();
    (Gpu::open(&DeviceChoice::Fastest, false, None, inbox).unwrap(), receiver)
}

/// Draws a depth texture. Writes 5, doubles it, copies it, doubles the copy and reads both. Transfers stand before, between and after passes.
fn two_passes(gpu: &mut Gpu, program: &Program, serial: u64) -> Submission {
    let buffers = [(); 2].map(|()| gpu.buffer(4).unwrap());
    let depth = gpu.texture(&TextureDescriptor::d2(crate::TextureFormat::Depth32Float, 1, 1)).unwrap();
    let span = |at: usize| Span { buffer: buffers[at].clone(), offset: 0, bytes: 4 };
    let mut double = |at| Command::Dispatch {
        bound: gpu.bind(program, &[span(at)], &[]).unwrap(),
        window: 0,
        size: [1; 3],
    };
    let commands = vec![
        Command::Write {
            from: Arc::new(0.5_f32.to_ne_bytes()),
            offset: 0,
            to: Span { buffer: depth, offset: 0, bytes: 256 },
        },
        Command::Clear(span(1)),
        Command::Write { from: Arc::new(5_u32.to_ne_bytes()), offset: 0, to: span(0) },
        double(0),
        Command::Copy { from: span(0), to: span(1) },
        double(1),
        Command::Read(span(0)),
        Command::Read(span(1)),
    ];
    let mut window = Window::whole([1; 3]);
    window.first = WHOLE;
    Submission { serial, echo: serial, commands, windows: vec![window], is_timed: true }
}

#[test]
fn a_kill_at_any_point_of_any_command_buffer_fails_the_proof() {
    let (mut gpu, receiver) = open();
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: u32;
        @compute @workgroup_size(1) fn main() { x *= 2u; }";
    let options = Options { entry: "main".into(), ..Options::default() };
    let program = Arc::new(Program::build(&Source::parse("k", wgsl).unwrap(), &options, &gpu.info).unwrap());
    while gpu.compile(&program).map(Result::unwrap).is_pending() {
        receiver.wake_up.recv_timeout(PATIENCE).unwrap();
    }
    let mut serial = 0;
    // Returns the results if they are proved, and the number of calls. A kill takes the rest of its command buffer.
    let mut run = |killed_at: Option<usize>| {
        serial += 1;
        let submission = two_passes(&mut gpu, &program, serial);
        let queue = &mut gpu.session().unwrap().queue;
        let (mut calls, staged) = queue.recorder.list(&queue.pools, submission).unwrap();
        let count = calls.len();
        if let Some(at) = killed_at {
            let transfers = calls[at..]
                .iter()
                .take_while(|call| !matches!(call, Encoded::Pass { .. } | Encoded::Draw(_)))
                .count();
            calls.drain(at..at + transfers.max(1));
        }
        queue.submit_calls(serial, &calls, staged).unwrap();
        let receipt = std::iter::repeat_with(|| gpu.wait(PATIENCE).unwrap()).flatten().next().unwrap();
        let values = receipt.reads.iter().map(|read| bytemuck::pod_read_unaligned((**read).as_ref()));
        (
            (receipt.serial == serial && receipt.tally.workgroups == 2).then(|| values.collect::<Vec<u32>>()),
            count,
        )
    };
    let (_, calls) = run(None);
    assert!(calls >= 11);
    for at in 0..calls {
        // The clean run leaves a perfect proof in every buffer that the next one reuses.
        assert_eq!(run(None).0, Some(vec![10, 20]));
        assert_eq!(run(Some(at)).0, None, "a kill at call {at} of {calls}");
    }
}

#[test]
fn a_device_that_shares_memory_is_written_and_read_in_place() {
    use crate::plan::Staging;
    let (mut gpu, _receiver) = open();
    assert_eq!(
        gpu.maps_buffers(),
        matches!(gpu.info.kind, crate::DeviceKind::Integrated | crate::DeviceKind::Software)
    );
    for serial in (1..=2).filter(|_| gpu.maps_buffers()).collect::<Vec<u64>>() {
        let (buffer, is_new) = gpu.mappable_buffer(64, Mapping { is_written: true, is_read: true }).unwrap();
        assert_eq!(is_new, serial == 1);
        let span = |offset, bytes| Span { buffer: buffer.clone(), offset, bytes };
        gpu.mapped_range(&span(8, 8)).unwrap().write(0, &serial.to_le_bytes());
        gpu.unmap(&buffer).unwrap();
        let commands = vec![Command::Clear(span(12, 8)), Command::Map(span(8, 4)), Command::Map(span(12, 4))];
        gpu.submit(Submission { serial, echo: serial, commands, windows: Vec::new(), is_timed: true })
            .unwrap();
        let receipt = std::iter::repeat_with(|| gpu.wait(PATIENCE).unwrap()).flatten().next().unwrap();
        let reads: Vec<u32> =
            receipt.reads.iter().map(|read| bytemuck::pod_read_unaligned((**read).as_ref())).collect();
        assert_eq!((receipt.serial, reads), (serial, vec![serial as u32, 0]));
    }
}

#[test]
fn on_metal_a_process_takes_few_query_sets_and_none_on_an_applications_device() {
    use timestamps::{MAX_ON_METAL, Timestamps};
    let (instance, adapter, info) = adapters::find(|all| DeviceChoice::Fastest.pick(all), false).unwrap();
    let guard = DeviceGuard::new().0;
    let (context, queue) =
        Context::open(instance.clone(), &adapter, adapters::demands(&adapter, false), guard.clone()).unwrap();
    let lent = Context::borrow(&Lent::new(&instance, &adapter, &context.device, &queue), guard).unwrap();
    assert!(Timestamps::new(&lent, Backend::Metal).is_none());

    let made = |backend| (0..40).filter_map(|_| Timestamps::new(&context, backend)).collect::<Vec<_>>().len();
    // On a Mac, other tests' engines have some of the places.
    if info.backend == Backend::Metal {
        assert!(made(Backend::Metal) <= MAX_ON_METAL);
    } else {
        assert_eq!(
            [Backend::Metal, Backend::Metal, info.backend].map(made),
            [MAX_ON_METAL, MAX_ON_METAL, 40]
        );
    }
}

/// D3D12 removes one device for both engines. Here each has its own, which is destroyed.
#[test]
fn an_idle_engine_lets_go_of_its_lost_device_when_another_engine_opens_one() {
    let (mut idle, receiver) = open();
    let session = idle.session().unwrap();
    let (device, holder) = (session.context.device.clone(), Arc::downgrade(&session.holder));
    let (inbox, info) = (idle.inbox.clone(), idle.info.clone());
    let settings = Settings {
        budget: 0.012,
        timeout: 30.0,
        first_dispatch_timeout: 30.0,
        memory_limit: 1 << 30,
        paced: false,
        allows_spinning: false,
        inbox: inbox.clone(),
        helper: crate::channel::WorkerThread::through(|closure| closure()),
        spare_host_memory: Default::default(),
        monitor: Arc::new(Monitor::new(0, &Arc::default(), None, None)),
        watchdog: Watchdog::expected("windows", info.kind, ""),
    };
    let closed = idle.closed.clone();
    let _scheduler = SharedScheduler::start(Scheduler::new(idle, settings), receiver).unwrap();
    // An event after which the scheduler has dealt with all that came before it.
    let settle = || {
        let (done, dropped) = channel();
        inbox.send(Event::Frame { budget: Duration::ZERO, thread: std::thread::current().id(), done });
        dropped.recv().unwrap_err();
    };

    inbox.send(Event::Probe);
    settle();
    assert!(holder.strong_count() > 0, "it let go of a device that works");
    device.destroy();
    holder.upgrade().unwrap().context.run_callbacks();
    drop((device, open()));
    settle();
    assert_eq!(holder.strong_count(), 0);
    inbox.send(Event::Close);
    closed.wait(Instant::now() + PATIENCE);
}
