use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use warren_api::client::Path;
use warren_api::management::{Password, UserSettings};
use warren_operator_api::{LocalReference, User, UserDetails};
use warren_operator_common::secrets::{required, text};
use warren_operator_common::status::Report;

use super::user_secret;
use crate::Halt;
use crate::kind::{Declaration, Field, Kind, Limits, Target};
use crate::session::{Session, waiting_for_secret};

/// The base64 of four bytes of salt and the digest, as in RabbitMQ's exports.
const SHA_256_HASH_LENGTH: usize = 48;

impl Kind for User {
    async fn resolve(&self, session: &Session<'_>) -> Result<Declaration<UserDetails>, Halt> {
        let secret = match &self.spec.import_credentials_secret {
            Some(LocalReference { name }) => {
                session.read(name).await?.ok_or_else(|| waiting_for_secret(&session.id.namespace, name))?
            }
            None => user_secret::generate(self, session).await?,
        };
        let (username, password) = credentials(&secret)?;
        let tags = self.spec.tags.iter().map(|tag| tag.as_str().to_owned()).collect();
        let warren_password_overlap_seconds = self.spec.password_overlap_seconds.unsigned_abs();
        Ok(Declaration {
            target: Target::user(username),
            needs: Vec::new(),
            body: json!(UserSettings { password, tags, warren_password_overlap_seconds }),
            details: UserDetails {
                username: Some(username.to_owned()),
                credentials: Some(LocalReference { name: secret.name_any() }),
                binding: self.status.as_ref().and_then(|status| status.details.binding.clone()),
            },
        })
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("password", "importCredentialsSecret"), Field::new("tags", "tags")]
    }

    /// Only the broker can compare a password. It changes nothing when given the same one.
    fn is_current(&self, _: &Value, _: &Value) -> bool {
        false
    }

    fn limits(&self, details: &UserDetails) -> Option<Limits> {
        let limits = &self.spec.limits;
        let values = [("max-connections", limits.connections), ("max-channels", limits.channels)];
        Some(Limits {
            path: Path::user_limits(details.username.as_ref()?),
            values: values.map(|(name, value)| (name, value.map(i64::from))).into(),
        })
    }

    async fn follow_up(
        &self,
        session: &Session<'_>,
        body: &Value,
        details: &mut UserDetails,
    ) -> Result<(), Halt> {
        let username = details.username.as_deref().unwrap_or_default();
        user_secret::refresh(self, session, username, body["password"].as_str()).await?;
        details.binding = Some(LocalReference { name: user_secret::name_of(self) });
        Ok(())
    }

    /// An account holds no messages, and nobody else would remove it.
    fn leaves_without_grant(&self) -> bool {
        self.last_declared().is_some()
    }

    fn last_declared(&self) -> Option<Path> {
        Some(Path::user(self.status.as_ref()?.details.username.as_ref()?))
    }
}

fn credentials(secret: &Secret) -> Result<(&str, Password), Report> {
    let username = required(secret, "username")?;
    if username.contains(char::is_control) || matches!(username, "." | "..") {
        let message = format!(
            "the username in Secret '{}' is '.' or '..', or has a control character such as a final newline",
            secret.name_any()
        );
        return Err(Report::stalled("InvalidSecret", message));
    }
    let password = match text(secret, "passwordHash") {
        Some(hash) => Password::Hashed {
            password_hash: hash.trim().to_owned(),
            hashing_algorithm: match hash.trim().len() {
                SHA_256_HASH_LENGTH => "rabbit_password_hashing_sha256".to_owned(),
                _ => "rabbit_password_hashing_sha512".to_owned(),
            },
        },
        None => Password::Plain { password: required(secret, "password")?.to_owned() },
    };
    Ok((username, password))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[track_caller]
    fn check(entries: &[(&str, &str)], expected: Result<Value, &str>) {
        let data =
            entries.iter().map(|(key, value)| (key.to_string(), ByteString(value.as_bytes().to_vec())));
        let secret = Secret { data: Some(data.collect()), ..Secret::default() };
        match (credentials(&secret), expected) {
            (Ok((_, password)), expected) => assert_eq!(Ok(json!(password)), expected),
            (Err(report), expected) => assert!(report.message.contains(expected.unwrap_err()), "{report:?}"),
        }
    }

    #[test]
    fn credentials_are_read_or_the_fault_is_named() {
        let hashed =
            |hash| json!({ "password_hash": hash, "hashing_algorithm": "rabbit_password_hashing_sha512" });
        check(&[("username", "a"), ("password", " p ")], Ok(json!({ "password": " p " })));
        check(
            &[("username", "a"), ("password", "p"), ("passwordHash", "aGFzaA==\n")],
            Ok(hashed("aGFzaA==")),
        );
        check(&[("username", "a"), ("passwordHash", "")], Ok(hashed("")));
        check(&[("password", "p")], Err("'username'"));
        check(&[("username", "a"), ("password", "")], Err("'password'"));
        check(&[("username", "a\n"), ("password", "p")], Err("newline"));
    }
}
