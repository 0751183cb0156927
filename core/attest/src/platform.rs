//! What the machine under a node vouches for. Nothing outside this file depends on the mode.

use troika_api::{Evidence, Identity, Mode};
use troika_wire::Digest;

use crate::Error;
use crate::keys::is_signed_by;

pub trait Platform {
    fn mode(&self) -> Mode;

    /// The platform's statement that this program chose `report`.
    fn quote(&self, report: Digest) -> Result<Vec<u8>, Error>;

    /// The same at every start on this machine.
    fn sealing_key(&self) -> Result<[u8; 32], Error>;
}

/// No enclave: nothing is vouched for, and the host knows the sealing key.
pub struct Native {
    pub host_secret: [u8; 32],
}

impl Platform for Native {
    fn mode(&self) -> Mode {
        Mode::Native
    }

    fn quote(&self, _: Digest) -> Result<Vec<u8>, Error> {
        Ok(Vec::new())
    }

    fn sealing_key(&self) -> Result<[u8; 32], Error> {
        Ok(Digest::of("sealing", &self.host_secret).0)
    }
}

pub(crate) fn report_of(identity: &Identity) -> Digest {
    Digest::of("identity", identity)
}

/// In native mode this shows that the node holds its key, and nothing about the code it runs.
pub fn verify_evidence(evidence: &Evidence, required: Mode) -> Result<(), Error> {
    let Evidence { identity, signature, .. } = evidence;
    if !is_signed_by(&identity.node_key, report_of(identity), signature) {
        return Err(Error::ForgedEvidence);
    }
    match identity.mode {
        offered if offered != required => Err(Error::WrongMode { offered, required }),
        Mode::Native => Ok(()),
        enclave @ (Mode::Sgx | Mode::SgxSim) => Err(Error::UnsupportedMode(enclave)),
    }
}
