//! AES-256-GCM with a random nonce, which no rollback can make repeat.

use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};

use crate::{PlatformError, random};

const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;

pub fn encrypt(key: &[u8; 32], context: &[u8], plain: &[u8]) -> Result<Vec<u8>, PlatformError> {
    let (nonce, mut tag) = (random::<NONCE_BYTES>()?, [0; TAG_BYTES]);
    let ciphertext =
        encrypt_aead(Cipher::aes_256_gcm(), key, Some(&nonce), context, plain, &mut tag)?;
    Ok([&nonce[..], &tag, &ciphertext].concat())
}

pub fn decrypt(key: &[u8; 32], context: &[u8], message: &[u8]) -> Option<Vec<u8>> {
    let (nonce, rest) = message.split_at_checked(NONCE_BYTES)?;
    let (tag, ciphertext) = rest.split_at_checked(TAG_BYTES)?;
    decrypt_aead(Cipher::aes_256_gcm(), key, Some(nonce), context, ciphertext, tag).ok()
}
