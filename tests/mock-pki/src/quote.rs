//! Version 3 DCAP quotes, as a quoting enclave would make them.

use troika_api::Enclave;
use troika_wire::Digest;

use super::pki::{CertifiedKey, Pki};

pub(super) const QUOTING_ENCLAVE: Enclave = Enclave {
    measurement: Digest([0xe1; 32]),
    signer: Digest([0xe2; 32]),
    product: 1,
    version: 1,
    is_debug: false,
};
const INTEL_VENDOR_ID: &str = "939a7233f79c4ca9940a0db3957f0607";

pub fn report_body(enclave: Enclave, data: Digest) -> Vec<u8> {
    let mut body = vec![0; 384];
    body[48] = if enclave.is_debug { 2 } else { 0 };
    body[64..96].copy_from_slice(&enclave.measurement.0);
    body[128..160].copy_from_slice(&enclave.signer.0);
    body[256..258].copy_from_slice(&enclave.product.to_le_bytes());
    body[258..260].copy_from_slice(&enclave.version.to_le_bytes());
    body[320..352].copy_from_slice(&data.0);
    body
}

impl Pki {
    pub fn quote(
        &self,
        enclave: Enclave,
        data: Digest,
        platform_svn: u8,
    ) -> anyhow::Result<Vec<u8>> {
        let (platform, attestation_key) = (
            self.certify_platform(platform_svn)?,
            CertifiedKey::new("Attestation key", None, None)?,
        );
        let header =
            [&[3, 0, 2, 0, 0, 0, 0, 0, 1, 0, 1, 0], &hex::decode(INTEL_VENDOR_ID)?[..], &[0; 20]]
                .concat();
        let signed = [header, report_body(enclave, data)].concat();

        let public = attestation_key.key.public_key_to_der()?;
        let (point, authentication) = (&public[public.len() - 64..], [9; 32]);
        let binding =
            report_body(QUOTING_ENCLAVE, Digest::of_bytes(&[point, &authentication].concat()));
        let proof = [
            &attestation_key.sign(&signed)?[..],
            point,
            &binding,
            &platform.sign(&binding)?,
            &32u16.to_le_bytes(),
            &authentication,
            &5u16.to_le_bytes(),
            &u32::try_from(platform.chain.len())?.to_le_bytes(),
            platform.chain.as_bytes(),
        ]
        .concat();
        Ok([&signed[..], &u32::try_from(proof.len())?.to_le_bytes(), &proof].concat())
    }
}
