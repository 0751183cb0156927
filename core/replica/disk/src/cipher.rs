//! AES-256-GCM in place, for the log and the block files.

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;

pub const TAG_BYTES: usize = 16;

/// The key is expanded once, which would take longer than a short message does.
pub struct FileCipher(CipherCtx);

impl FileCipher {
    pub fn new(key: &[u8; 32]) -> Result<Self, ErrorStack> {
        let mut context = CipherCtx::new()?;
        context.encrypt_init(Some(Cipher::aes_256_gcm()), Some(key), None)?;
        Ok(Self(context))
    }

    /// No `nonce` may be used twice with one key.
    pub fn encrypt(
        &mut self,
        nonce: u64,
        associated: &[u8],
        text: &mut [u8],
    ) -> Result<[u8; TAG_BYTES], ErrorStack> {
        let mut tag = [0; TAG_BYTES];
        self.0.encrypt_init(None, None, Some(&widen(nonce)))?;
        self.apply(associated, text)?;
        self.0.cipher_final(&mut [])?;
        self.0.tag(&mut tag).map(|()| tag)
    }

    /// After an error, `text` must not be used.
    pub fn decrypt(
        &mut self,
        nonce: u64,
        associated: &[u8],
        text: &mut [u8],
        tag: &[u8; TAG_BYTES],
    ) -> Result<(), ErrorStack> {
        self.0.decrypt_init(None, None, Some(&widen(nonce)))?;
        self.apply(associated, text)?;
        self.0.set_tag(tag)?;
        self.0.cipher_final(&mut []).map(drop)
    }

    fn apply(&mut self, associated: &[u8], text: &mut [u8]) -> Result<(), ErrorStack> {
        self.0.cipher_update(associated, None)?;
        self.0.cipher_update_inplace(text, text.len()).map(drop)
    }
}

fn widen(nonce: u64) -> [u8; 12] {
    let [_, _, _, _, bytes @ ..] = u128::from(nonce).to_be_bytes();
    bytes
}
