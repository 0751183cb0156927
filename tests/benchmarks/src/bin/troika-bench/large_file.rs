//! Uploads and downloads the largest file that a site can store. etcd cannot store one.

use std::time::Instant;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::Request;
use hyper::body::Frame;
use hyper::header::CONTENT_LENGTH;
use troika_agent::client::full_body;

use crate::Bench;
use crate::keys::start_split;
use crate::meters::DiskMeter;
use crate::target::BenchTarget;

const NAME: &str = "1 GiB file";
const PATH: &str = "/large.bin";
const FILE_BYTES: usize = 1 << 30;
const CHUNK_BYTES: usize = 256 * 1024;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    // Random bytes can be neither compressed nor deduplicated.
    let mut file = vec![0; FILE_BYTES];
    openssl::rand::rand_bytes(&mut file)?;
    let (file, cluster) = (Bytes::from(file), start_split().await?);
    let troika = BenchTarget::troika(&cluster);
    let mut report = |direction: &str, start: Instant| {
        let rate = FILE_BYTES as f64 / 1e6 / start.elapsed().as_secs_f64();
        bench.report.add_measurement(format!("{NAME}: {direction}, MB/s"), rate);
        bench.report.print_new_measurements();
    };

    let (meter, start) = (DiskMeter::start(&troika.pids)?, Instant::now());
    upload(&troika, file.clone()).await?;
    report("upload", start);
    meter.finish().await?;

    let start = Instant::now();
    download(&troika, &file).await?;
    report("download", start);
    Ok(())
}

/// Sends chunks, because the client would first copy a body that is in one piece.
async fn upload(target: &BenchTarget, file: Bytes) -> anyhow::Result<()> {
    let request = Request::put(PATH).header(CONTENT_LENGTH, file.len());
    let offsets = (0..file.len()).step_by(CHUNK_BYTES);
    let chunks = offsets.map(move |at| Ok(Frame::data(file.slice(at..at + CHUNK_BYTES))));
    let request = request.body(StreamBody::new(stream::iter(chunks)).boxed_unsync())?;
    let response = target.connect(0).await?.exchange(request).await?;
    ensure!(response.status().is_success(), "the upload failed: {response:?}");
    Ok(())
}

async fn download(target: &BenchTarget, mut expected: &[u8]) -> anyhow::Result<()> {
    let mut connection = target.connect(1).await?;
    let mut response = connection.send_streaming(Request::get(PATH).body(full_body(""))?).await?;
    ensure!(response.status().is_success(), "the download failed: {response:?}");
    while let Some(frame) = response.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        expected =
            expected.strip_prefix(&*chunk).context("the download differs from the upload")?;
    }
    ensure!(expected.is_empty(), "the download is incomplete");
    Ok(())
}
