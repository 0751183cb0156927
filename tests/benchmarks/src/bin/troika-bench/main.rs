//! Runs the benchmarks, prints a table, and writes the results as JSON. This is test code and is
//! not shipped. Read `bench.rs` first; each benchmark is a module with a `run` function.

mod apps;
mod bench;
mod cache;
mod client_pool;
mod cpu;
mod distance;
mod empty;
mod enclave;
mod etcd_api;
mod etcd_tool;
mod failover;
mod idle;
mod import;
mod isolation;
mod keys;
mod kubernetes;
mod large_file;
mod leases;
mod meters;
mod ordering;
mod paced;
mod peers;
mod plots;
mod replay;
mod report;
mod scale;
mod splitbft;
mod storage;
mod sweeps;
mod target;
mod ten_million;
mod transactions;
mod web;
mod wrk;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

pub use crate::bench::Bench;

/// Measures Troika against etcd, nginx and SQLite.
#[derive(Parser)]
#[command(about = "Troika's benchmarks, each beside its peer")]
struct BenchArgs {
    /// Where to write the results. The plots go in the same folder
    #[arg(long)]
    json: PathBuf,
    /// The duration of each run, in seconds
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// The duration of the overload test, in seconds
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    overload_seconds: u64,
    /// Run only the benchmarks whose name contains this text. May be repeated. "Ten million keys"
    /// runs only when it is named in full
    #[arg(long)]
    only: Vec<String>,
    /// An enclave package built for simulation mode, to measure as well
    #[arg(long)]
    bundle: Option<PathBuf>,
    /// The program for "Kubernetes", which is skipped without it
    #[arg(long, value_name = "FILE")]
    kube_apiserver: Option<PathBuf>,
    /// The number of keys in "Large store", and of pages in "Million pages"
    #[arg(long, default_value_t = 1_000_000, value_parser = parse_key_count)]
    large_keys: u32,
    /// The number of keys in "Ten million keys"
    #[arg(long, default_value_t = 10_000_000, value_parser = parse_key_count)]
    huge_keys: u32,
}

/// etcd's tool fills in whole transactions, and prints no 99th percentile for fewer than 100.
fn parse_key_count(text: &str) -> anyhow::Result<u32> {
    let (count, step) = (text.parse::<u32>()?, etcd_tool::TRANSACTION_PUTS);
    let least = 100 * step;
    anyhow::ensure!(
        count >= least && count.is_multiple_of(step),
        "it must be a multiple of {step}, and at least {least}"
    );
    Ok(count)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = BenchArgs::parse();
    // Raises the limit on open files, which wrk and the other servers inherit.
    troika_runtime::process::init();
    let mut bench = Bench::new(args.seconds, args.only.clone());
    let failures = run(&mut bench, &args).await;
    failures.iter().for_each(|failure| eprintln!("Failed: {failure:#}"));
    bench.report.finish(&args.json)?;
    plots::draw(bench.report.rows(), &args.json)?;
    anyhow::ensure!(failures.is_empty(), "not everything could be measured");
    Ok(())
}

/// Runs every benchmark, even after one fails, and returns the errors.
async fn run(bench: &mut Bench, args: &BenchArgs) -> Vec<anyhow::Error> {
    let outcomes = [
        ordering::run(bench).await,
        web::run(bench).await,
        etcd_api::run(bench).await,
        leases::run(bench).await,
        import::run(bench).await,
        kubernetes::run(bench, args.kube_apiserver.as_deref()).await,
        paced::run(bench).await,
        idle::run(bench).await,
        failover::run(bench, Duration::from_secs(args.overload_seconds)).await,
        sweeps::run(bench).await,
        distance::run(bench).await,
        scale::run(bench).await,
        isolation::run(bench).await,
        splitbft::run(bench).await,
        enclave::run(bench, args.bundle.clone()).await,
        apps::run(bench).await,
        transactions::run(bench).await,
        cache::run(bench).await,
        replay::run(bench),
        storage::run(bench, args.large_keys).await,
        keys::run(bench, args.large_keys).await,
        large_file::run(bench).await,
        ten_million::run(bench, args.large_keys, args.huge_keys).await,
    ];
    outcomes.into_iter().filter_map(Result::err).collect()
}
