//! Money moves between accounts while nodes are killed.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::future::try_join_all;
use hyper::Request;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use troika_agent::client::{HostConnection, HostHttpsClient, full_body};
use troika_cluster_tests::{Cluster, eventually};
use troika_provisioning::ClusterFile;

use super::{MODES, await_listed, store};
use crate::TestResult;

const ACCOUNTS: usize = 6;
const OPENING_BALANCE: i64 = 1000;
const CLIENTS: usize = 6;

struct Bank {
    file: ClusterFile,
    client: HostHttpsClient,
    /// The expected balances, computed from the acknowledged transfers.
    balances: RefCell<[i64; ACCOUNTS]>,
    commits: Cell<[usize; 2]>,
    is_stopping: Cell<bool>,
}

struct BankClient<'a> {
    bank: &'a Bank,
    rng: ChaCha8Rng,
    connection: Option<HostConnection>,
    /// The last transaction, unless it has committed.
    retry_of: Value,
}

impl BankClient<'_> {
    /// Retries on random nodes until one responds. Returns `None` on a conflict.
    async fn send_with_retries(
        &mut self,
        path: &str,
        body: Value,
    ) -> anyhow::Result<Option<Value>> {
        let (Bank { file, client, .. }, key) = (self.bank, self.rng.random::<u128>().to_string());
        for _ in 0..1200 {
            let attempt = async {
                let node = &file.nodes[self.rng.random_range(0..file.nodes.len())];
                let mut connection = match self.connection.take() {
                    Some(connection) => connection,
                    None => client.connect(&node.url, Some(&file.token)).await?,
                };
                let request =
                    Request::post(format!("/_troika/txn{path}")).header("idempotency-key", &key);
                let response =
                    connection.exchange(request.body(full_body(body.to_string()))?).await?;
                ensure!(response.status() != 503);
                self.connection = Some(connection);
                Ok(response)
            };
            let Ok(Ok(response)) = timeout(Duration::from_secs(20), attempt).await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let answer: Value = serde_json::from_slice(response.body())?;
            ensure!(response.status().is_success() || answer["retry"] == true, "{answer}");
            return Ok(response.status().is_success().then_some(answer));
        }
        bail!("no node answers")
    }

    async fn begin(&mut self, mode: &str) -> anyhow::Result<String> {
        let options = json!({ "mode": mode, "retry_of": self.retry_of });
        self.retry_of = self.send_with_retries("", options).await?.unwrap()["id"].take();
        Ok(format!("/{}", self.retry_of.as_str().unwrap()))
    }

    async fn commit(&mut self, id: &str) -> anyhow::Result<bool> {
        let committed = self.send_with_retries(&format!("{id}/commit"), json!({})).await?;
        Ok(committed.inspect(|_| self.retry_of = Value::Null).is_some())
    }

    async fn transfer(&mut self, mode: usize) -> TestResult {
        let (id, from) = (self.begin(MODES[mode]).await?, self.rng.random_range(0..ACCOUNTS));
        let (to, amount) =
            ((from + self.rng.random_range(1..ACCOUNTS)) % ACCOUNTS, self.rng.random_range(1..100));
        let moves = [(from, -amount), (to, amount)];
        for (account, change) in moves {
            let key = format!("accounts/{account}");
            let Some(read) =
                self.send_with_retries(&format!("{id}/get"), json!({ "key": key })).await?
            else {
                return Ok(());
            };
            let put = json!({ "key": key, "value": (number(&read) + change).to_string() });
            self.send_with_retries(&format!("{id}/put"), put).await?;
        }
        if self.commit(&id).await? {
            moves
                .into_iter()
                .for_each(|(account, change)| self.bank.balances.borrow_mut()[account] += change);
            self.bank
                .commits
                .update(|commits| [0, 1].map(|one| commits[one] + usize::from(one == mode)));
        }
        Ok(())
    }

    async fn audit(&mut self, mode: usize) -> anyhow::Result<Option<Vec<i64>>> {
        let id = self.begin(MODES[mode]).await?;
        let page = self
            .send_with_retries(&format!("{id}/range"), json!({ "prefix": "accounts/" }))
            .await?;
        self.commit(&id).await?;
        let Some(page) = page else { return Ok(None) };
        let balances: Vec<i64> = page["entries"].as_array().unwrap().iter().map(number).collect();
        assert_eq!(balances.iter().sum::<i64>(), OPENING_BALANCE * ACCOUNTS as i64);
        Ok(Some(balances))
    }
}

fn number(entry: &Value) -> i64 {
    entry["value"].as_str().unwrap().parse().unwrap()
}

impl Bank {
    fn bank_client(&self, seed: usize) -> BankClient<'_> {
        let rng = ChaCha8Rng::seed_from_u64(seed as u64);
        BankClient { bank: self, rng, connection: None, retry_of: Value::Null }
    }

    async fn work(&self, number: usize) -> TestResult {
        let mut bank_client = self.bank_client(number);
        while !self.is_stopping.get() {
            match bank_client.rng.random_bool(0.9) {
                true => bank_client.transfer(number % 2).await?,
                false => _ = bank_client.audit(number % 2).await?,
            }
        }
        Ok(())
    }

    async fn await_commits_in_both_modes(&self) -> TestResult {
        let before = self.commits.get();
        eventually(async || {
            ensure!(
                (0..2).all(|mode| self.commits.get()[mode] >= before[mode] + 5),
                "nothing commits"
            );
            Ok(())
        })
        .await
    }
}

async fn run_transfers(rounds: usize) -> TestResult {
    let mut cluster = Cluster::start().await?;
    for account in 0..ACCOUNTS {
        store(&cluster, &[(&format!("accounts/{account}"), &OPENING_BALANCE.to_string())]).await?;
    }
    let bank = Bank {
        file: cluster.file.clone(),
        client: cluster.client.clone(),
        balances: [OPENING_BALANCE; ACCOUNTS].into(),
        commits: Cell::default(),
        is_stopping: false.into(),
    };
    let faults = async {
        for is_power_failure in [false, false, true].repeat(rounds) {
            bank.await_commits_in_both_modes().await?;
            let leader = eventually(async || cluster.leader(0).await).await?;
            let victims = if is_power_failure { cluster.nodes() } else { leader..leader + 1 };
            cluster.kill(victims.clone()).await?;
            if !is_power_failure {
                bank.await_commits_in_both_modes().await?;
            }
            cluster.restart(victims.clone())?;
            for node in victims {
                cluster.await_voting(node).await?;
            }
        }
        bank.await_commits_in_both_modes().await?;
        bank.is_stopping.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all((0..CLIENTS).map(|number| bank.work(number))), faults)?;
    let found = bank.bank_client(CLIENTS).audit(0).await?;
    assert_eq!(found, Some(bank.balances.borrow().to_vec()));
    await_listed(&cluster, 0, 0).await
}

#[tokio::test]
async fn the_total_is_constant_through_leader_kills_and_a_power_failure() -> TestResult {
    run_transfers(1).await
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn the_total_is_constant_through_ten_rounds_of_faults() -> TestResult {
    run_transfers(10).await
}
