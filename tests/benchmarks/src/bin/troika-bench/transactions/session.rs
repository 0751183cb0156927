//! One client's connection, and the transaction that it has open.

use anyhow::anyhow;
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_agent::client::Connection;
use troika_api::txn::{Begin, Entry, Get, Put, ROUTE, Range, Step, StepResult, Steps, Transaction};
use troika_operations::txn::{Id, Mode};

use crate::target::Target;

pub struct Session {
    connection: Connection,
    mode: Mode,
    open: Option<Id>,
    retry_of: Option<Id>,
}

pub enum Stop {
    Conflict,
    Failed(anyhow::Error),
}

pub fn get(key: String, for_update: bool) -> Step {
    Step::Get(Get { key: key.into(), for_update })
}

pub fn put(key: String, value: String) -> Step {
    Step::Put(Put { key: key.into(), value: value.into() })
}

pub fn with_prefix(prefix: String) -> Range {
    Range { prefix: Some(prefix.into()), ..Range::default() }
}

impl Session {
    pub async fn open(target: &Target, client: usize, mode: Mode) -> anyhow::Result<Self> {
        Ok(Self { connection: target.connect(client).await?, mode, open: None, retry_of: None })
    }

    /// The first begins a transaction.
    pub async fn take(&mut self, steps: Vec<Step>) -> Result<Vec<StepResult>, Stop> {
        let transaction: Transaction = match self.open {
            Some(_) => self.ask("steps", &Steps { steps }).await?,
            None => {
                let begin = Begin {
                    mode: self.mode,
                    idle_seconds: None,
                    retry_of: self.retry_of.take(),
                    steps,
                };
                self.ask("", &begin).await?
            }
        };
        self.open = Some(transaction.id);
        Ok(transaction.results)
    }

    /// Goes on with a page until it has as many entries as were asked for.
    pub async fn finish(&mut self, range: &Range, first: StepResult) -> Result<Vec<Entry>, Stop> {
        let StepResult::Page(mut page) = first else {
            return Err(anyhow!("{first:?} is no page").into());
        };
        let mut entries = page.entries;
        while page.after.is_some() && range.limit.is_none_or(|limit| entries.len() < limit as usize)
        {
            page = self.ask("range", &Range { after: page.after, ..range.clone() }).await?;
            entries.append(&mut page.entries);
        }
        Ok(entries)
    }

    pub async fn range(&mut self, range: Range) -> Result<Vec<Entry>, Stop> {
        let first = self.take(vec![Step::Range(range.clone())]).await?.pop();
        self.finish(&range, first.ok_or(anyhow!("no result"))?).await
    }

    pub async fn commit(&mut self, steps: Vec<Step>) -> Result<(), Stop> {
        self.ask::<Transaction>("commit", &Steps { steps }).await.map(|_| self.open = None)
    }

    pub async fn abort(&mut self) -> Result<(), Stop> {
        self.ask::<Transaction>("abort", &Steps::default()).await.map(|_| self.open = None)
    }

    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        action: &str,
        body: &impl Serialize,
    ) -> Result<T, Stop> {
        let path = self.open.map_or(ROUTE.to_owned(), |id| format!("{ROUTE}/{id}/{action}"));
        let response = self.connection.send(Method::POST, &path, serde_json::to_vec(body)?).await?;
        if response.status().is_success() {
            return Ok(serde_json::from_slice(response.body())?);
        }
        match serde_json::from_slice(response.body()) {
            Ok(Transaction { id, retry: Some(true), .. })
                if response.status() == StatusCode::CONFLICT =>
            {
                (self.open, self.retry_of) = (None, Some(id));
                Err(Stop::Conflict)
            }
            _ => Err(anyhow!("{path}: {response:?}").into()),
        }
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<serde_json::Error> for Stop {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Stop> for anyhow::Error {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Conflict => anyhow!("a transaction that runs alone has met a conflict"),
            Stop::Failed(error) => error,
        }
    }
}
