//! Tokens that stand for a password for some hours, so that a browser need not keep the password.
//!
//! No node stores them. The signature covers the password's hash, so a token dies with that password.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;
use warren_core::access::{PasswordHash, User};
use warren_core::ids::Millis;

use crate::system;

const LIFETIME: Millis = 8 * 3_600_000;

/// For a node with no cluster secret, which has no peers. Its sessions end when it restarts.
static PROCESS_KEY: LazyLock<[u8; 32]> = LazyLock::new(system::random);

/// As a client presents it, which proves nothing until [`Session::is_valid_for`] says so.
pub struct Session {
    pub user: String,
    pub expires_at: Millis,
    pub signature: Vec<u8>,
}

impl Session {
    /// `None` if the password is not the user's. `key` is one that all nodes share.
    pub fn open(user: &User, password: &[u8], key: Option<&str>, now: Millis) -> Option<Self> {
        let hash = passwords(user, now).find(|hash| hash.verify(password))?;
        let unsigned =
            Self { user: user.name.to_string(), expires_at: now + LIFETIME, signature: Vec::new() };
        Some(Self { signature: unsigned.sign(hash, key), ..unsigned })
    }

    pub fn parse(token: &str) -> Option<Self> {
        let (user, rest) = token.split_once('.')?;
        let (expires_at, signature) = rest.split_once('.')?;
        Some(Self {
            user: String::from_utf8(URL_SAFE_NO_PAD.decode(user).ok()?).ok()?,
            expires_at: expires_at.parse().ok()?,
            signature: URL_SAFE_NO_PAD.decode(signature).ok()?,
        })
    }

    pub fn token(&self) -> String {
        let (user, signature) = (URL_SAFE_NO_PAD.encode(&self.user), URL_SAFE_NO_PAD.encode(&self.signature));
        format!("{user}.{}.{signature}", self.expires_at)
    }

    pub fn is_valid_for(&self, user: &User, key: Option<&str>, now: Millis) -> bool {
        now < self.expires_at
            && passwords(user, now).any(|hash| self.sign(hash, key).ct_eq(&self.signature).into())
    }

    fn sign(&self, password: &PasswordHash, key: Option<&str>) -> Vec<u8> {
        let key = key.map_or(&PROCESS_KEY[..], str::as_bytes);
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.update(b"warren session");
        for part in [self.user.as_bytes(), &self.expires_at.to_be_bytes(), password.as_bytes()] {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part);
        }
        mac.finalize().into_bytes().to_vec()
    }
}

/// Those that log in now.
fn passwords(user: &User, now: Millis) -> impl Iterator<Item = &PasswordHash> {
    [&user.password_hash].into_iter().chain(user.overlapping_password(now).map(|previous| &previous.hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_until_its_time_and_under_its_own_key() {
        let user = User {
            name: "a.b".into(),
            password_hash: PasswordHash::new(b"secret", [1; 4]),
            tags: Vec::new(),
            limits: Default::default(),
            owner: None,
            previous_password: None,
        };
        let token = Session::open(&user, b"secret", Some("key"), 5).unwrap().token();
        let session = Session::parse(&token).unwrap();
        assert!(session.is_valid_for(&user, Some("key"), LIFETIME + 4));
        assert!(!session.is_valid_for(&user, Some("key"), LIFETIME + 5));
        assert!(!session.is_valid_for(&user, Some("other"), 5));
        assert!(!session.is_valid_for(&user, None, 5));
    }
}
