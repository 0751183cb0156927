//! Runs a range of seeds, or replays one.

use std::panic::resume_unwind;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use clap::Parser;
use troika_simulator::{Coverage, SeedFailure, run_seed};
use troika_wire::Protocol;

/// A run mostly allocates small, short-lived messages, which mimalloc handles quickly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "Runs Troika's protocol code through seeded faults")]
struct SimulatorArgs {
    #[arg(long, value_enum, default_value_t = ProtocolArg::Hybster)]
    protocol: ProtocolArg,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Report only violations of this property (used to check planted bugs)
    #[arg(long)]
    seek: Option<String>,
    /// `info` shows faults and view changes, `trace` every message
    #[arg(long)]
    log: Option<tracing::Level>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProtocolArg {
    Hybster,
    Splitbft,
}

fn main() -> ExitCode {
    let SimulatorArgs { protocol, seed, count, seek, log } = SimulatorArgs::parse();
    let protocol = match protocol {
        ProtocolArg::Hybster => Protocol::Hybster,
        ProtocolArg::Splitbft => Protocol::SplitBft,
    };
    if let Some(level) = log {
        tracing_subscriber::fmt().with_max_level(level).without_time().with_target(false).init();
    }
    let runs = match run_all(protocol, seed, seed.saturating_add(count), seek.as_deref()) {
        Ok(runs) => runs,
        Err(failure) => {
            eprintln!("{failure}");
            return ExitCode::FAILURE;
        }
    };

    let answered: usize = runs.iter().map(|run| run.answered).sum();
    let commits: usize = runs.iter().map(|run| run.commits).sum();
    let reached = |count: fn(&Coverage) -> u64| runs.iter().filter(|run| count(run) > 0).count();
    let coverage @ [
        fast_reads,
        watches,
        waits,
        views,
        epochs,
        cold_starts,
        terms,
        transfers,
        commands,
    ] = [
        reached(|run| run.fast_reads as u64),
        reached(|run| run.watch_events as u64),
        reached(|run| run.lock_waits as u64),
        reached(|run| run.views),
        reached(|run| run.epoch_changes as u64),
        reached(|run| run.cold_starts as u64),
        reached(|run| run.term_changes),
        reached(|run| run.state_transfers),
        reached(|run| run.admin_commands as u64),
    ];
    println!(
        "{} seeds passed, with {answered} requests answered and {commits} transactions committed. \
         {fast_reads} reached a fast read, {watches} a watcher's event, {waits} a wait for a lock, \
         {views} a view change, {epochs} an epoch change, \
         {cold_starts} a cold start, {terms} a new term, {transfers} a state transfer \
         and {commands} an administrator's command",
        runs.len()
    );
    let attacked_runs =
        (protocol == Protocol::SplitBft).then(|| reached(|run| run.attack_commits as u64));
    attacked_runs.inspect(|attacked_runs| {
        println!("In {attacked_runs}, an attacker with more than f nodes got a batch committed")
    });
    if runs.len() as u64 != count {
        eprintln!("not every seed passed");
        return ExitCode::FAILURE;
    }
    if count >= 20 && (coverage.contains(&0) || attacked_runs == Some(0)) {
        eprintln!("insufficient coverage: one of the counts above is zero");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Returns the failure with the lowest seed, if there is one.
fn run_all(
    protocol: Protocol,
    first: u64,
    end: u64,
    wanted_property: Option<&str>,
) -> Result<Vec<Coverage>, SeedFailure> {
    let next = AtomicU64::new(first);
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let runs = seeds
            .take_while(|seed| *seed < end)
            .map(|seed| run_seed(protocol, seed))
            .filter(|run| match (run, wanted_property) {
                (Err(failure), Some(property)) => failure.violation.property == property,
                _ => true,
            });
        let stop_on_failure = |run: &Result<Coverage, SeedFailure>| {
            if run.is_err() {
                next.store(end, Ordering::Relaxed);
            }
        };
        runs.inspect(stop_on_failure).collect()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let mut runs: Vec<Result<Coverage, SeedFailure>> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| -> Vec<_> {
                worker.join().unwrap_or_else(|panic| resume_unwind(panic))
            })
            .collect()
    });
    runs.sort_by_key(|run| run.as_ref().err().map(|failure| failure.seed));
    runs.into_iter().collect()
}
