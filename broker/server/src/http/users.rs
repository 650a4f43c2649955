//! `/api/users` and `/api/whoami`

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use warren_core::access::{HashAlgorithm, Overlap, PasswordHash, User};
use warren_core::metadata::{Command, Metadata};

use super::auth::{Caller, Role};
use super::body::{Body, missing};
use super::call::{Call, OBJECT_METHODS, Verb, no_content};
use super::json::{List, reply, with_owner};
use super::{Answer, ApiError, limits};
use crate::system;

const OVERLAP: &str = "warren_password_overlap_seconds";
const OVERLAP_END: &str = "warren_previous_password_expires_at";
const MAX_OVERLAP_SECONDS: i64 = 30 * 24 * 3600;

pub fn whoami(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    reply(match &call.caller {
        Caller::Token => {
            json!({"name": "warren-management-token", "tags": ["administrator"], "is_internal_user": false})
        }
        Caller::User(user) => json!({"name": user.name, "tags": user.tags, "is_internal_user": true}),
    })
}

pub fn hash_password(call: &Call, password: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Get)?;
    reply(json!({"ok": STANDARD.encode(hash(password.as_bytes(), HashAlgorithm::Sha256, None).as_bytes())}))
}

pub async fn list(call: &Call, without_permissions: bool) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Get)?;
    let mut permitted = std::collections::BTreeSet::new();
    if without_permissions {
        permitted.extend(call.metadata.vhosts().flat_map(|vhost| vhost.permissions()).map(|(user, _)| user));
    }
    let mut list = List::default();
    for user in call.metadata.users() {
        if !permitted.contains(&user.name) {
            list.push(show(user)).await;
        }
    }
    list.reply()
}

pub async fn one(call: &Call, name: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    match call.verb {
        Verb::Get => reply(show(call.metadata.user(name).ok_or_else(ApiError::not_found)?)),
        Verb::Put => call.put(read(&call.metadata, name, call.body()?)?).await,
        Verb::Delete => call.delete(Command::DeleteUser { name: name.to_owned() }).await,
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub async fn bulk_delete(call: &Call) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Post)?;
    let mut body = call.body()?;
    let names = body.texts("users")?.ok_or_else(|| missing("users"))?;
    body.finish()?;
    for name in names {
        call.change(Command::DeleteUser { name }).await?;
    }
    no_content()
}

pub fn read(metadata: &Metadata, name: &str, mut body: Body) -> Result<Command, ApiError> {
    let tags = body.tags()?.ok_or_else(|| missing("tags"))?;
    let password = body.text("password")?.filter(|password| !password.is_empty());
    let imported = body.text("password_hash")?.filter(|hash| !hash.is_empty());
    let algorithm = body.text("hashing_algorithm")?.unwrap_or_default();
    let overlap = match body.integer(OVERLAP)?.unwrap_or(0) {
        0 => None,
        seconds @ 1..=MAX_OVERLAP_SECONDS => {
            Some(Overlap { since: system::now(), length: seconds.unsigned_abs() * 1000 })
        }
        _ => return Err(ApiError::bad_request(format!("{OVERLAP} must be 0 to {MAX_OVERLAP_SECONDS}"))),
    };
    // A client may send back what a `GET` showed.
    body.integer(OVERLAP_END)?;
    body.finish()?;
    let algorithm = match algorithm.to_ascii_lowercase().trim_start_matches("rabbit_password_hashing_") {
        "" => None,
        "sha256" => Some(HashAlgorithm::Sha256),
        "sha512" => Some(HashAlgorithm::Sha512),
        _ => {
            return Err(ApiError::bad_request(
                "hashing_algorithm must be rabbit_password_hashing_sha256 or _sha512",
            ));
        }
    };
    let current = metadata.user(name).map(|user| &user.password_hash);
    let password_hash = match (password, imported) {
        (Some(_), Some(_)) => return Err(ApiError::bad_request("give password or password_hash, not both")),
        (Some(password), None) => {
            hash(password.as_bytes(), algorithm.unwrap_or(HashAlgorithm::Sha256), current)
        }
        (None, Some(text)) => {
            // rabbitmqadmin names no algorithm, but a hash's length tells.
            let mut possible = [HashAlgorithm::Sha256, HashAlgorithm::Sha512]
                .into_iter()
                .filter(|&it| algorithm.is_none_or(|named| named == it));
            let hash = STANDARD
                .decode(text)
                .ok()
                .and_then(|bytes| possible.find_map(|it| PasswordHash::import(it, bytes.clone())));
            hash.ok_or_else(|| {
                ApiError::bad_request("password_hash is not the base64 of a salt and a digest")
            })?
        }
        (None, None) => PasswordHash::default(),
    };
    Ok(Command::PutUser { name: name.to_owned(), password_hash, tags, overlap })
}

/// An unchanged password keeps its hash, so that repeating a request changes nothing.
fn hash(password: &[u8], algorithm: HashAlgorithm, current: Option<&PasswordHash>) -> PasswordHash {
    if let Some(current) =
        current.filter(|current| current.algorithm() == algorithm && current.verify(password))
    {
        return current.clone();
    }
    PasswordHash::with_algorithm(algorithm, password, system::random())
}

/// What also belongs in a definitions file.
pub fn show_lasting(user: &User) -> Value {
    json!({
        "name": user.name,
        "password_hash": STANDARD.encode(user.password_hash.as_bytes()),
        "hashing_algorithm": match user.password_hash.algorithm() {
            HashAlgorithm::Sha256 => "rabbit_password_hashing_sha256",
            HashAlgorithm::Sha512 => "rabbit_password_hashing_sha512",
        },
        "tags": user.tags,
        "limits": limits::show(&user.limits),
    })
}

fn show(user: &User) -> Value {
    let mut shown = show_lasting(user);
    if let Some(previous) = user.overlapping_password(system::now()) {
        shown[OVERLAP_END] = previous.overlap.end().into();
    }
    with_owner(shown, &user.owner)
}
