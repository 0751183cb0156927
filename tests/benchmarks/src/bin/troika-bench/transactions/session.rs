//! One client's connection, and the transaction that it has open.

use anyhow::anyhow;
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_agent::client::HostConnection;
use troika_api::txn::{
    Begin, Entry, Get, Put, ROUTE, Range, Step, StepResult, StepsBody, TransactionStatus,
};
use troika_operations::txn::{TxnId, TxnMode};

use crate::target::BenchTarget;

pub struct BenchSession {
    connection: HostConnection,
    mode: TxnMode,
    open: Option<TxnId>,
    retry_of: Option<TxnId>,
}

pub enum AttemptError {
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

impl BenchSession {
    pub async fn open(target: &BenchTarget, client: usize, mode: TxnMode) -> anyhow::Result<Self> {
        Ok(Self { connection: target.connect(client).await?, mode, open: None, retry_of: None })
    }

    /// Executes `steps`, beginning a transaction if none is open.
    pub async fn execute(&mut self, steps: Vec<Step>) -> Result<Vec<StepResult>, AttemptError> {
        let transaction: TransactionStatus = match self.open {
            Some(_) => self.request("steps", &StepsBody { steps }).await?,
            None => {
                let begin = Begin {
                    mode: self.mode,
                    idle_seconds: None,
                    retry_of: self.retry_of.take(),
                    steps,
                };
                self.request("", &begin).await?
            }
        };
        self.open = Some(transaction.id);
        Ok(transaction.results)
    }

    /// Fetches the pages after `first` until the range or its limit is exhausted.
    pub async fn read_all_pages(
        &mut self,
        range: &Range,
        first: StepResult,
    ) -> Result<Vec<Entry>, AttemptError> {
        let StepResult::Page(mut page) = first else {
            return Err(anyhow!("{first:?} is no page").into());
        };
        let mut entries = page.entries;
        while page.after.is_some() && range.limit.is_none_or(|limit| entries.len() < limit as usize)
        {
            page = self.request("range", &Range { after: page.after, ..range.clone() }).await?;
            entries.append(&mut page.entries);
        }
        Ok(entries)
    }

    pub async fn range(&mut self, range: Range) -> Result<Vec<Entry>, AttemptError> {
        let first = self.execute(vec![Step::Range(range.clone())]).await?.pop();
        self.read_all_pages(&range, first.ok_or(anyhow!("no result"))?).await
    }

    pub async fn commit(&mut self, steps: Vec<Step>) -> Result<(), AttemptError> {
        self.request::<TransactionStatus>("commit", &StepsBody { steps })
            .await
            .map(|_| self.open = None)
    }

    pub async fn abort(&mut self) -> Result<(), AttemptError> {
        self.request::<TransactionStatus>("abort", &StepsBody::default())
            .await
            .map(|_| self.open = None)
    }

    pub async fn request<T: DeserializeOwned>(
        &mut self,
        action: &str,
        body: &impl Serialize,
    ) -> Result<T, AttemptError> {
        let path = self.open.map_or(ROUTE.to_owned(), |id| format!("{ROUTE}/{id}/{action}"));
        let response = self.connection.send(Method::POST, &path, serde_json::to_vec(body)?).await?;
        if response.status().is_success() {
            return Ok(serde_json::from_slice(response.body())?);
        }
        match serde_json::from_slice(response.body()) {
            Ok(TransactionStatus { id, retry: Some(true), .. })
                if response.status() == StatusCode::CONFLICT =>
            {
                (self.open, self.retry_of) = (None, Some(id));
                Err(AttemptError::Conflict)
            }
            _ => Err(anyhow!("{path}: {response:?}").into()),
        }
    }
}

impl From<anyhow::Error> for AttemptError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<serde_json::Error> for AttemptError {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<AttemptError> for anyhow::Error {
    fn from(stop: AttemptError) -> Self {
        match stop {
            AttemptError::Conflict => anyhow!("a transaction that runs alone has met a conflict"),
            AttemptError::Failed(error) => error,
        }
    }
}
