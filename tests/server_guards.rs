//! A client that is wrong, greedy or stuck harms only itself.
#![cfg(feature = "server")]

use std::collections::BTreeSet;
use std::io::Write;

use gpuslice::{Descriptors, Engine, ErrorKind, Kernel, Matrix, OutOfBounds, Procedure};
use serde_json::{Value, json};

use crate::common::server::{CALLS, FRAMES, Raw, Served, copy_call, eventually, frame, status};
use crate::common::{engine, kernel_text, mixed};

const LIMIT: u64 = 8 << 20;

fn bytes(length: u64) -> Value {
    json!([{"type": "u8", "length": length}])
}

#[test]
fn rubbish_closes_the_connection_with_its_cause() {
    let served = Served::new(engine(), LIMIT);
    for (rubbish, cause) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "over the limit of 1048576"),
        (b"\x03\0\0\0abc".to_vec(), "not a JSON object"),
        (frame(&json!({"op": "status", "arrays": [{"type": "f31", "length": 1}]}), &[]), "`arrays` is wrong"),
        (frame(&json!({"op": "status"}), &[]), "must be `hello`"),
        (frame(&json!({"op": "hello", "version": 0}), &[]), "versions start at 1"),
    ] {
        let mut raw = Raw::silent(&served.path());
        raw.0.write_all(&rubbish).unwrap();
        raw.expect_error("closed", cause);
    }
    mixed::run_checked(&served.client(), 0);
}

#[test]
fn a_later_client_is_told_which_version_to_speak() {
    let served = Served::new(engine(), LIMIT);
    let mut raw = Raw::silent(&served.path());
    raw.send(json!({"op": "hello", "version": 99}), &[]);
    assert_eq!(raw.receive().0["server"]["version"], 1);
}

#[test]
fn a_call_that_the_server_refuses_is_refused_by_spawn_and_changes_nothing() {
    let served = Served::new(engine(), LIMIT);
    let mut delay = served.client().instantiate(&Procedure::fir(&[0.0, 1.0], 1, 1).unwrap()).unwrap();
    let mut call = |samples: &[f32]| delay.call().input("input", samples).spawn();
    let first = call(&[2.0]).unwrap();
    assert_eq!(call(&vec![7.0; 1 << 20]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let next: Vec<f32> = call(&[0.0]).unwrap().wait().unwrap().take("output").unwrap();
    assert!(first.wait().is_ok() && (next[0] - 2.0).abs() < 1e-5);
}

#[test]
fn what_a_client_has_dropped_is_free_for_its_next_job() {
    let served = Served::new(engine(), LIMIT);
    let (client, column) = (served.client(), Matrix::from_fn(600, 1, |_, _| 2.0));
    for _ in 0..20 {
        drop(client.zeros::<u8>(7 << 20).unwrap());
        assert_eq!(client.matmul(&column, &column).transpose_b().run().unwrap()[(599, 599)], 4.0);
    }
}

#[test]
fn the_large_call_of_a_client_that_reads_nothing_still_ends() {
    let own = Engine::new().unwrap();
    let served = Served::new(&own, 4 * LIMIT);
    let (mut raw, floats) =
        (Raw::new(&served.path()), |length| json!([{"name": "input", "type": "f32", "length": length}]));
    raw.succeed(
        json!({"op": "fir", "handle": 1, "response": 0, "channels": 1, "arrays": floats(1)}),
        &[0; 4],
    );
    raw.succeed(json!({"op": "instantiate", "handle": 2, "procedure": 1}), &[]);
    // No socket holds the first answer.
    for id in 0..3 {
        raw.send(
            json!({"id": id, "op": "call", "instance": 2, "arrays": floats(1 << 19)}),
            &vec![0; 4 << 19],
        );
    }
    let jobs = || status(&served.path())["clients"][0]["jobs"].as_array().unwrap().clone();
    eventually(|| jobs().len() == 2 && jobs().iter().all(|job| job["fraction"] == 1.0));
    eventually(|| own.load()[0].running == 0);
}

#[test]
fn short_calls_are_answered_whole_to_a_client_that_reads_late_or_sends_half_a_message() {
    let served = Served::new(&Engine::new().unwrap(), 4 * LIMIT);
    let mut raw = Raw::behind(&served.path());
    raw.0.write_all(&[copy_call(CALLS), copy_call(CALLS + 1)].concat()[..6 * FRAMES]).unwrap();
    let mut due: BTreeSet<_> = (0..=CALLS as u64).collect();
    while !due.is_empty() {
        let (reply, arrays) = raw.receive();
        let id = reply["id"].as_u64().unwrap();
        assert!(due.remove(&id) && arrays.starts_with(&[id as u8; 4 * FRAMES]), "{reply}");
    }
}

#[test]
fn a_wrong_request_is_refused_and_the_next_is_served() {
    let served = Served::new(engine(), LIMIT);
    let (mut raw, mut other) = (Raw::new(&served.path()), Raw::new(&served.path()));
    other.succeed(json!({"op": "buffer", "handle": 7, "bytes": 4}), &[]);
    other.succeed(json!({"op": "write", "buffer": 7, "from": {"array": 0}, "arrays": bytes(4)}), b"mine");
    other.send(json!({"id": 5, "op": "burn", "ms": 1e6}), &[]);
    raw.succeed(json!({"op": "buffer", "handle": 1, "bytes": 4}), &[]);
    let one = |rows: u64, columns: u64| json!({"values": {"buffer": 1}, "rows": rows, "columns": columns, "strides": [0, 0]});
    for (request, cause) in [
        (json!({"op": "download", "buffer": 7}), "has no handle 7"),
        (json!({"op": "free", "handle": 7}), "has no handle 7"),
        (json!({"op": "save", "instance": 1}), "handle 1 is not an instance"),
        (json!({"op": "buffer", "handle": 1, "bytes": 4}), "handle 1 is in use"),
        (json!({"op": "launch"}), "unknown variant `launch`"),
        (json!({"op": "burn", "ms": 1, "seconds": 1}), "unknown field `seconds`"),
        (json!({"op": "status", "all": true}), "unknown field `all`"),
        (json!({"op": "burn", "ms": -1}), "-1 ms is not a valid duration"),
        (json!({"op": "write", "buffer": 1, "from": {"array": 0}}), "there is no array 0"),
        (json!({"op": "buffer", "handle": 2, "bytes": LIMIT}), "holds 4 of the 8388608"),
        (
            json!({"op": "matmul", "a": one(1 << 20, 1), "b": one(1, 1 << 20)}),
            "the result needs 4398046511104 bytes",
        ),
        (json!({"op": "matmul", "a": one(1, 1 << 60), "b": one(1 << 60, 1)}), "over the server's limit"),
    ] {
        raw.fail(request, &[], cause);
    }
    raw.fail(
        json!({"op": "status", "arrays": bytes(2 * LIMIT)}),
        &vec![0; 2 * LIMIT as usize],
        "the message needs",
    );
    let (tap, wide) = (json!([{"type": "f32", "length": 1}]), 65_535);
    let fir = json!({"op": "fir", "handle": 2, "response": 0, "response_channels": 1, "channels": wide, "arrays": tap});
    raw.fail(fir, &[0; 4], "the filter needs");
    raw.succeed(json!({"op": "cancel", "job": 5}), &[]);
    assert_eq!(other.succeed(json!({"op": "download", "buffer": 7}), &[])[..4], *b"mine");
    assert_eq!(status(&served.path())["clients"][1]["job_count"], 1);
}

/// A named pipe has no timeout, by which this finds that the server has stopped reading.
#[cfg(unix)]
#[test]
fn a_flood_that_is_never_read_leaves_others_served_and_is_freed_with_its_client() {
    use interprocess::local_socket::traits::Stream;

    let own = Engine::new().unwrap();
    let served = Served::new(&own, LIMIT);
    let mut raw = Raw::new(&served.path());
    raw.succeed(json!({"op": "buffer", "handle": 1, "bytes": 1 << 20}), &[]);
    (0..256).for_each(|id| raw.send(json!({"id": id, "op": "burn", "ms": 1e6}), &[]));
    raw.fail(json!({"id": 256, "op": "burn", "ms": 1}), &[], "may have 256 jobs");
    raw.0.set_send_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    let flood = frame(&json!({"op": "nonsense"}), &[]).repeat(100);
    assert!((0..10_000).any(|_| raw.0.write_all(&flood).is_err()), "the server kept every answer");

    let client = served.client();
    (0..4).for_each(|seed| mixed::run_checked(&client, seed));
    client.burn(std::time::Duration::from_millis(30)).run().unwrap();
    drop((raw, client));
    eventually(|| own.load().iter().all(|load| (load.running, load.queued, load.memory_used) == (0, 0, 0)));
}

#[test]
fn handles_and_the_matches_within_a_radius_have_limits() {
    let served = Served::new(engine(), LIMIT);
    let mut raw = Raw::new(&served.path());
    let empty = |handle| json!({"op": "descriptors", "handle": handle, "width": 1, "images": []});
    for batch in 0..128 {
        (0..128).for_each(|handle| raw.send(empty(128 * batch + handle), &[]));
        assert!((0..128).all(|_| raw.receive().0["error"].is_null()));
    }
    raw.fail(empty(16_384), &[], "may have 16384 handles");

    let (client, rows) =
        (served.client(), Descriptors::new((0..1000).map(|at| at as f32).collect::<Vec<_>>(), 1).unwrap());
    let error = client.nearest(&rows, &rows).radius(1e9).run().unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.message().contains("matches"), "{error}");
    let queued: Vec<_> = (0..20).map(|_| client.nearest(&rows, &rows).radius(1.0).spawn().unwrap()).collect();
    assert!(queued.into_iter().all(|job| job.wait().unwrap().len() == 2998));
}

#[test]
fn a_kernel_finds_nothing_of_another_clients_in_or_beyond_its_buffers() {
    const SECRET: u32 = 0x5ec2e7;
    let served = Served::new(&Engine::new().unwrap(), LIMIT);
    let source = "@group(0) @binding(0) var<storage, read_write> own: array<u32>;
        @group(0) @binding(1) var<storage, read_write> seen: array<u32>;
        var<workgroup> shared_words: array<u32, 64>;
        @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
            seen[id.x] |= own[id.x] | own[id.x << 12u] | shared_words[id.x];
        }";
    let planter = Kernel::new(
        "plant.wgsl",
        &source.replace("seen[id.x] |=", "shared_words[id.x % 64u] = own[0]; seen[id.x] |="),
    );
    let (planter, spy) = (planter.unwrap(), Kernel::new("spy.wgsl", source).unwrap());
    for len in [1021, 1024] {
        let owner = served.client();
        let chain = owner
            .chain()
            .input("own", owner.upload(vec![SECRET; 1024]).unwrap())
            .input("seen", vec![SECRET; 4096]);
        chain.stage(planter.count([4096]).out_of_bounds(OutOfBounds::Ignore)).run().unwrap();
        drop(owner);
        eventually(|| status(&served.path())["clients"] == json!([]));
        let client = served.client();
        let chain =
            client.chain().input("own", client.zeros::<u32>(len).unwrap()).output::<u32>("seen", 4096);
        let stage = spy.count([4096]).out_of_bounds(OutOfBounds::Ignore);
        assert_eq!(chain.stage(stage).run().unwrap().take::<u32>("seen").unwrap(), [0; 4096]);
    }
}

/// Replaces one value, somewhere in a request, with an awkward one.
fn mutate(value: &mut Value, rng: &mut fastrand::Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| *name != "op").map(|(_, field)| field).collect()
        }
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| rng.u8(..8) > 0) {
        return mutate(child, rng);
    }
    let numbers = [0, 1, 2, 3, 4, 5, 65_536, 1 << 32, 1 << 62, u64::MAX].map(Value::from);
    let others =
        [json!(-1), json!(1e300), json!("frames"), json!("u8"), json!([]), json!({"buffer": 1}), json!(null)];
    *value = rng.choice(numbers.into_iter().chain(others).collect::<Vec<_>>()).unwrap();
}

#[test]
fn requests_with_any_one_value_changed_are_answered_without_a_fault() {
    let (served, mut rng) = (Served::new(engine(), LIMIT), fastrand::Rng::with_seed(8));
    let (mut raw, wgsl) = (Raw::new(&served.path()), kernel_text("increment"));
    let labels = json!([{"name": "input", "type": "f32", "length": 4}, {"type": "u32", "length": 2}, {"type": "u32", "length": 4}]);
    let arrays: &[u8] = bytemuck::cast_slice(&[0_u32, 0, 0, 0, 0, 4, 0, 1, 2, 3]);
    let matrix = |values| json!({"values": values, "rows": 2, "columns": 2, "strides": [2, 1], "offset": 0});
    let (host, device) = (matrix(json!({"array": 0})), matrix(json!({"buffer": 1})));
    let stages = json!([{"kernel": 9, "grid": {"count": [4]}, "bind": {"values": "values"}, "final_rows": ["values", 1]}]);
    let values = json!([{"name": "values", "type": "u32", "length": 4, "returned": true}]);
    let requests = [
        json!({"op": "buffer", "handle": 1, "bytes": 16}),
        json!({"op": "descriptors", "handle": 2, "width": 2, "images": [0]}),
        json!({"op": "sparse_matrix", "handle": 3, "shape": [1, 4], "pointers": 1, "columns": 2, "values": 0}),
        json!({"op": "fir", "handle": 4, "response": 0, "response_channels": 1, "channels": 2}),
        json!({"op": "instantiate", "handle": 5, "procedure": 4}),
        json!({"op": "procedure", "handle": 6, "type_id": "own", "outputs": [{"name": "values", "type": "u32", "length": 4}], "stages": stages}),
        json!({"op": "write", "buffer": 1, "from": {"array": 0}}),
        json!({"op": "matmul", "a": host, "b": host, "c": host, "beta": 1, "to": device}),
        json!({"op": "nearest", "pairs": [[2, 2]], "k": 2, "radius": 1}),
        json!({"op": "spmv", "matrix": 3, "x": {"buffer": 1}, "iterations": 1}),
        json!({"op": "chain", "buffers": values, "sections": [{"stages": stages, "rounds": 1}]}),
        json!({"op": "call", "instance": 5, "frames": 2, "set": {"shape.slots": 64}}),
    ];
    raw.succeed(
        json!({"op": "kernel", "handle": 9, "wgsl": 0, "arrays": bytes(wgsl.len() as u64)}),
        wgsl.as_bytes(),
    );
    for round in 0..100 {
        for mut request in requests.clone() {
            if round > 0 {
                request.get_mut("handle").into_iter().for_each(|handle| *handle = json!(100));
                let kept = request.clone();
                mutate(&mut request, &mut rng);
                request = if request["op"].is_string() { request } else { kept };
            }
            let count = if request["op"] == "call" { 1 } else { 3 };
            (request["id"], request["arrays"]) = (json!(1), json!(labels.as_array().unwrap()[..count]));
            raw.send(request.clone(), &arrays[..if count == 1 { 16 } else { 40 }]);
            // A change may have made the job endless.
            raw.send(
                if round > 0 { json!({"op": "cancel", "job": 1}) } else { json!({"op": "status"}) },
                &[],
            );
            for (reply, _) in [raw.receive(), raw.receive()] {
                let error = &reply["error"];
                assert!(
                    reply["event"] == "done" && error["kind"] != "internal" && (round > 0 || error.is_null()),
                    "{request}: {reply}"
                );
            }
            raw.send(json!({"op": "free", "handle": 100}), &[]);
            raw.receive();
        }
    }
}
