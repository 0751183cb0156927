//! What the agent can ask of a running node.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::bail;
use troika_api::control::{Reply, Request};
use troika_api::{Collateral, CommandResult, Evidence, SignedCommand};

use crate::compartment::Line;

pub struct Node {
    line: Rc<Line>,
    evidence: RefCell<Evidence>,
}

impl Node {
    pub fn new(line: Rc<Line>, evidence: Evidence) -> Self {
        Self { line, evidence: RefCell::new(evidence) }
    }

    pub fn evidence(&self) -> Evidence {
        self.evidence.borrow().clone()
    }

    /// The inner error is the node's refusal.
    pub async fn command(
        &self,
        command: SignedCommand,
    ) -> anyhow::Result<Result<CommandResult, String>> {
        match self.line.ask(Request::Command(command)).await? {
            Ok(Reply::Command(result)) => Ok(Ok(result)),
            Ok(_) => bail!("the node did not answer the command"),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Returns the alarm that remains.
    pub async fn offer_collateral(
        &self,
        fetched: Result<Collateral, String>,
    ) -> anyhow::Result<Option<String>> {
        let replies = (
            self.line.ask(Request::Collateral(fetched)).await?,
            self.line.ask(Request::Evidence).await?,
        );
        let (Ok(Reply::Collateral { alarm }), Ok(Reply::Evidence(evidence))) = replies else {
            bail!("the node did not answer about its collateral");
        };
        self.evidence.replace(*evidence);
        Ok(alarm)
    }
}
