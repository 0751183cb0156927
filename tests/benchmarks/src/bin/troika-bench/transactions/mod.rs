//! The Treaty paper's benchmarks, compared with SQLite. Rates count commits, and latencies include
//! retries.

mod session;
mod tpcc;
mod ycsb;

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng as Rng;
use troika_api::txn::Step;
use troika_cluster_tests::Cluster;
use troika_operations::txn::TxnMode;

use self::session::{AttemptError, BenchSession};
use self::tpcc::Tpcc;
use self::ycsb::Ycsb;
use crate::Bench;
use crate::bench::ROUNDS;
use crate::cpu::CpuMeter;
use crate::peers::Peer;
use crate::report::{Measurement, RunSample};
use crate::target::BenchTarget;

const CLIENTS: usize = 64;
const MODES: [(TxnMode, &str); 2] =
    [(TxnMode::Optimistic, "optimistic"), (TxnMode::Pessimistic, "pessimistic")];
const SLOWDOWN_MAX: f64 = 3.0;
const LOAD_BATCH_SIZE: usize = 500;

trait Workload {
    type Input;

    fn generate(&self, rng: &mut Rng, client: usize) -> Self::Input;

    async fn attempt(
        &self,
        session: &mut BenchSession,
        input: &Self::Input,
    ) -> Result<(), AttemptError>;
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    run_ycsb(bench).await?;
    run_tpcc(bench).await
}

async fn run_ycsb(bench: &mut Bench) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for is_stepwise in [false, true] {
        for (read_percent, (mode, label)) in
            [20, 80].into_iter().flat_map(|share| MODES.map(|mode| (share, mode)))
        {
            let requests = if is_stepwise { ycsb::OPERATIONS + 2 } else { 2 };
            let work =
                format!("Transactions, YCSB, {read_percent}% reads, {requests} requests, {label}");
            rows.extend(
                bench
                    .is_selected(&work)
                    .then(|| (work, mode, Ycsb::new(read_percent, is_stepwise))),
            );
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    let (cluster, sqlite) = (Cluster::start().await?, Peer::sqlite().await?);
    let targets = [&BenchTarget::troika(&cluster), &sqlite.target];
    for target in targets {
        load(target, ycsb::contents()).await?;
    }
    for (work, mode, ycsb) in rows {
        compare(bench, &work, mode, targets, [&ycsb; 2]).await?.at_most(SLOWDOWN_MAX);
    }
    Ok(())
}

async fn run_tpcc(bench: &mut Bench) -> anyhow::Result<()> {
    let rows = MODES.map(|(mode, label)| (mode, format!("Transactions, TPC-C, {label}")));
    let rows: Vec<_> = rows.into_iter().filter(|(_, work)| bench.is_selected(work)).collect();
    if rows.is_empty() {
        return Ok(());
    }
    let (cluster, sqlite) = (Cluster::start().await?, Peer::sqlite().await?);
    let (targets, workloads) =
        ([&BenchTarget::troika(&cluster), &sqlite.target], <[Tpcc; 2]>::default());
    for target in targets {
        load(target, tpcc::contents()).await?;
    }
    for (mode, work) in rows {
        compare(bench, &work, mode, targets, workloads.each_ref()).await?;
        for (target, workload) in targets.into_iter().zip(&workloads) {
            let checked = workload
                .check(&mut BenchSession::open(target, 0, TxnMode::Optimistic).await?)
                .await;
            checked.map_err(|error| error.context(format!("{work}, on {}", target.name)))?;
        }
    }
    Ok(())
}

async fn load(target: &BenchTarget, puts: Vec<Step>) -> anyhow::Result<()> {
    let mut session = BenchSession::open(target, 0, TxnMode::Optimistic).await?;
    for puts in puts.chunks(LOAD_BATCH_SIZE) {
        session.execute(Vec::new()).await?;
        session.commit(puts.into()).await?;
    }
    Ok(())
}

/// Returns how many times slower Troika is.
async fn compare<'a, W: Workload>(
    bench: &'a mut Bench,
    work: &str,
    mode: TxnMode,
    targets: [&BenchTarget; 2],
    workloads: [&W; 2],
) -> anyhow::Result<&'a mut Measurement> {
    let (mut runs, mut attempts) = (0, [0.0; 2]);
    let run = async |system: usize, duration| {
        let seed = (mode, runs / 2);
        runs += 1;
        let (sample, per_commit) =
            measure(targets[system], seed, workloads[system], duration).await?;
        attempts[system] = per_commit;
        Ok(sample)
    };
    let [ours, theirs] =
        bench.run_interleaved(work, targets.map(|target| &*target.name), ROUNDS, run).await?;
    for (target, attempts) in targets.into_iter().zip(attempts) {
        bench
            .report
            .add_measurement(format!("{work}: attempts for a commit, {}", target.name), attempts);
    }
    Ok(bench.report.add_measurement(
        format!("{work}: SQLite over Troika"),
        theirs.requests_per_second / ours.requests_per_second,
    ))
}

/// Also returns the mean number of attempts per commit.
async fn measure(
    target: &BenchTarget,
    (mode, round): (TxnMode, usize),
    workload: &impl Workload,
    duration: Duration,
) -> anyhow::Result<(RunSample, f64)> {
    let sessions =
        try_join_all((0..CLIENTS).map(|client| BenchSession::open(target, client, mode))).await?;
    let (meter, end) = (CpuMeter::start(&target.pids)?, Instant::now() + duration);
    let clients = sessions.into_iter().enumerate().map(async |(client, mut session)| {
        let mut rng = Rng::seed_from_u64((round * CLIENTS + client) as u64);
        let (mut latencies_us, mut attempts) = (Histogram::<u64>::new(3)?, 0);
        while Instant::now() < end {
            let (input, began) = (workload.generate(&mut rng, client), Instant::now());
            loop {
                let outcome = workload.attempt(&mut session, &input).await;
                let is_in_time = Instant::now() < end;
                attempts += u64::from(is_in_time);
                match outcome {
                    Err(AttemptError::Failed(error)) => return Err(error),
                    Err(AttemptError::Conflict) if is_in_time => continue,
                    Ok(()) if is_in_time => {
                        latencies_us.record(began.elapsed().as_micros() as u64)?
                    }
                    _ => {}
                }
                break;
            }
        }
        Ok((latencies_us, attempts))
    });
    let (mut all, mut attempts) = (Histogram::new(3)?, 0);
    for (latencies_us, own_attempts) in try_join_all(clients).await? {
        all += latencies_us;
        attempts += own_attempts;
    }
    Ok((RunSample::from_histogram(&all, duration, &meter)?, attempts as f64 / all.len() as f64))
}
