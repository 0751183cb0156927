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
use troika_agent::client::{Client, Connection, whole};
use troika_cluster_tests::{Cluster, eventually};
use troika_provisioning::ClusterFile;

use super::{MODES, await_listed, store};
use crate::Outcome;

const ACCOUNTS: usize = 6;
const OPENING_BALANCE: i64 = 1000;
const TELLERS: usize = 6;

struct Bank {
    file: ClusterFile,
    client: Client,
    /// By the transfers that were acknowledged.
    balances: RefCell<[i64; ACCOUNTS]>,
    commits: Cell<[usize; 2]>,
    is_closing: Cell<bool>,
}

struct Teller<'a> {
    bank: &'a Bank,
    rng: ChaCha8Rng,
    connection: Option<Connection>,
    /// The last transaction, unless it has committed.
    retry_of: Value,
}

impl Teller<'_> {
    /// Through one node after another, until it has an answer. Nothing if that is a conflict.
    async fn insist(&mut self, path: &str, body: Value) -> anyhow::Result<Option<Value>> {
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
                let response = connection.exchange(request.body(whole(body.to_string()))?).await?;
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
        self.retry_of = self.insist("", options).await?.unwrap()["id"].take();
        Ok(format!("/{}", self.retry_of.as_str().unwrap()))
    }

    async fn commit(&mut self, id: &str) -> anyhow::Result<bool> {
        let committed = self.insist(&format!("{id}/commit"), json!({})).await?;
        Ok(committed.inspect(|_| self.retry_of = Value::Null).is_some())
    }

    async fn transfer(&mut self, mode: usize) -> Outcome {
        let (id, from) = (self.begin(MODES[mode]).await?, self.rng.random_range(0..ACCOUNTS));
        let (to, amount) =
            ((from + self.rng.random_range(1..ACCOUNTS)) % ACCOUNTS, self.rng.random_range(1..100));
        let moves = [(from, -amount), (to, amount)];
        for (account, change) in moves {
            let key = format!("accounts/{account}");
            let Some(read) = self.insist(&format!("{id}/get"), json!({ "key": key })).await? else {
                return Ok(());
            };
            let put = json!({ "key": key, "value": (number(&read) + change).to_string() });
            self.insist(&format!("{id}/put"), put).await?;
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
        let page = self.insist(&format!("{id}/range"), json!({ "prefix": "accounts/" })).await?;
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
    fn teller(&self, seed: usize) -> Teller<'_> {
        let rng = ChaCha8Rng::seed_from_u64(seed as u64);
        Teller { bank: self, rng, connection: None, retry_of: Value::Null }
    }

    async fn work(&self, number: usize) -> Outcome {
        let mut teller = self.teller(number);
        while !self.is_closing.get() {
            match teller.rng.random_bool(0.9) {
                true => teller.transfer(number % 2).await?,
                false => _ = teller.audit(number % 2).await?,
            }
        }
        Ok(())
    }

    async fn await_commits_in_both_modes(&self) -> Outcome {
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

async fn keep_the_total(rounds: usize) -> Outcome {
    let mut cluster = Cluster::start().await?;
    for account in 0..ACCOUNTS {
        store(&cluster, &[(&format!("accounts/{account}"), &OPENING_BALANCE.to_string())]).await?;
    }
    let bank = Bank {
        file: cluster.file.clone(),
        client: cluster.client.clone(),
        balances: [OPENING_BALANCE; ACCOUNTS].into(),
        commits: Cell::default(),
        is_closing: false.into(),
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
            cluster.revive(victims.clone())?;
            for node in victims {
                cluster.await_voting(node).await?;
            }
        }
        bank.await_commits_in_both_modes().await?;
        bank.is_closing.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all((0..TELLERS).map(|number| bank.work(number))), faults)?;
    let found = bank.teller(TELLERS).audit(0).await?;
    assert_eq!(found, Some(bank.balances.borrow().to_vec()));
    await_listed(&cluster, 0, 0).await
}

#[tokio::test]
async fn they_keep_their_total_through_leader_kills_and_a_power_failure() -> Outcome {
    keep_the_total(1).await
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn they_keep_their_total_through_ten_rounds_of_that() -> Outcome {
    keep_the_total(10).await
}
