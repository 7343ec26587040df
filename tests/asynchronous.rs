//! Transfers, parts and progress that are awaited, on two executors.
#![cfg(feature = "futures")]

use std::pin::Pin;

use futures_core::Stream;
use gpuslice::ErrorKind;

use crate::common::{cramped, engine, words};

async fn collect<T>(mut stream: impl Stream<Item = T> + Unpin) -> Vec<T> {
    let mut items = Vec::new();
    while let Some(item) = std::future::poll_fn(|context| Pin::new(&mut stream).poll_next(context)).await {
        items.push(item);
    }
    items
}

async fn pipeline() -> gpuslice::Result<()> {
    let (engine, values) = (engine(), words(300_000));
    let buffer = engine.spawn_upload(values.clone())?.await?;
    // None of these is awaited before the next is started.
    let before = engine.spawn_download(&buffer)?;
    let write = engine.spawn_write(&buffer, vec![1; values.len()])?;
    let scan = engine.scan(&buffer).spawn_on_device(&buffer)?;
    assert!(engine.spawn_download(&buffer)?.await?.into_iter().eq(1..=300_000) && before.await? == values);
    write.await.and(scan.await)?;

    let job = cramped().scan(vec![1_u32; 1_000_000]).spawn()?;
    let parts = collect(job.partial_stream()).await;
    assert!(parts.into_iter().flat_map(|part| part.values).eq(1..=1_000_000));
    assert_eq!(job.await?.len(), 1_000_000);

    let job = cramped().sum(vec![1_u32; 1_000_000]).spawn()?;
    let progress = collect(job.progress_stream()).await;
    assert!(
        progress.is_sorted_by_key(|own| own.fraction)
            && progress.iter().rposition(|own| !own.ended) == progress.len().checked_sub(2)
    );
    assert_eq!((progress[progress.len() - 1].fraction, job.await?), (1.0, 1_000_000));
    Ok(())
}

#[test]
fn a_pipeline_is_awaited_on_pollster() {
    pollster::block_on(pipeline()).unwrap();
}

#[test]
fn a_pipeline_is_awaited_on_tokio_and_the_streams_of_a_dropped_job_end() {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        // This thread is all that the runtime has, so nothing else would run if waiting for the paused job blocked it.
        let paused = engine().burn(std::time::Duration::from_secs(3600)).spawn().unwrap();
        paused.pause();
        let (parts, progress) =
            (tokio::spawn(collect(paused.partial_stream())), tokio::spawn(collect(paused.progress_stream())));
        tokio::spawn(pipeline()).await.unwrap().unwrap();
        assert!(!parts.is_finished() && !progress.is_finished());
        drop(paused);
        let progress = progress.await.unwrap();
        assert!(parts.await.unwrap().is_empty() && progress[0].paused && progress[progress.len() - 1].ended);
    });
}

#[test]
fn a_spawned_write_of_the_wrong_length_is_refused() {
    let buffer = engine().zeros::<u32>(3).unwrap();
    assert_eq!(engine().spawn_write(&buffer, vec![1, 2]).unwrap_err().kind(), ErrorKind::InvalidInput);
}
