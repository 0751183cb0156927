//! Drawing a cluster's secret and receiving it. Each step first examines every member.

use std::time::SystemTime;

use troika_api::{Charter, Identity, PolicyOrder, WrappedSecret};
use troika_platform::cipher;
use troika_wire::{Membership, NodeId};

use super::{Enrolment, Vault};
use crate::{Error, Terms, policy};

impl Vault {
    pub fn found(&self, charter: &Charter) -> Result<Vec<WrappedSecret>, Error> {
        if self.find_place(charter)? != NodeId(0) {
            return Err(Error::NotFounder);
        }
        let context = charter.digest();
        let secret = self.founding_key.tag(&context).0;
        let wrap = |identity: &Identity| {
            let key = self.exchange_key.agree(&identity.exchange_key, context)?;
            Ok(WrappedSecret(cipher::encrypt(&key, &[], &secret)?))
        };
        charter.members.iter().map(|member| wrap(&member.identity)).collect()
    }

    /// Returns false if this very charter has been joined already.
    pub fn join(
        &mut self,
        charter: &Charter,
        wrapped: &WrappedSecret,
        certificate_chain_pem: &str,
    ) -> Result<bool, Error> {
        if self.enrolment().is_some_and(|enrolment| enrolment.charter == *charter) {
            return Ok(false);
        }
        let (node, cluster) = (self.find_place(charter)?, charter.digest());
        let key = self.exchange_key.agree(&charter.members[0].identity.exchange_key, cluster)?;
        let secret = cipher::decrypt(&key, &[], &wrapped.0).and_then(|bytes| bytes.try_into().ok());
        let secret = secret.ok_or(Error::WrongSecret)?;
        self.with_tls_key(certificate_chain_pem)?;
        self.lasting.enrolment = Some(Enrolment {
            node,
            charter: charter.clone(),
            in_force: PolicyOrder { cluster, serial: 0, policy: charter.policy.clone() },
            policy_signature: None,
            secret,
            certificate_chain_pem: certificate_chain_pem.to_owned(),
        });
        Ok(true)
    }

    fn find_place(&self, charter: &Charter) -> Result<NodeId, Error> {
        if self.enrolment().is_some() {
            return Err(Error::AlreadyMember);
        }
        if charter.administrator != self.lasting.administrator {
            return Err(Error::OtherAdministrator);
        }
        charter.settings.validate()?;
        Membership::check_size(charter.members.len())?;
        let terms =
            Terms { mode: charter.mode, isolation: charter.isolation, policy: &charter.policy };
        let identities = || charter.members.iter().map(|member| &member.identity);
        for (id, member) in (0..).zip(&charter.members) {
            let examined = self.verifier.examine(member, terms, SystemTime::now());
            examined.map_err(|why| Error::Refused(NodeId(id), why))?;
            if identities().filter(|other| other.node_key == member.identity.node_key).count() > 1 {
                return Err(Error::DuplicateNode);
            }
        }
        policy::validate(&charter.policy, charter.mode)?;
        let own = (0..).zip(identities()).find(|(_, one)| **one == self.evidence.identity);
        own.map(|(id, _)| NodeId(id)).ok_or(Error::NotNamed)
    }
}
