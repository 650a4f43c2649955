//! Users and their permissions.

use std::io::{BufRead, IsTerminal, Read};

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use warren_api::client::Path;

use super::InVhost;
use super::vhosts::set_limits;
use crate::context::{Context, json_object, vhost_named};
use crate::failure::{Failure, Status};
use crate::output::Output;

const MAX_PASSWORD_BYTES: u64 = 64 << 10;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Makes a user with no tags and no permissions.
    AddUser {
        #[command(flatten)]
        login: Login,
        /// The password is RabbitMQ's salted SHA-256 hash, in base64.
        #[arg(long = "pre-hashed-password")]
        pre_hashed_password: bool,
    },
    /// Gives a user a new password.
    ChangePassword(Login),
    /// Leaves a user with no password that logs in.
    ClearPassword { user: String },
    /// Replaces a user's tags.
    SetUserTags { user: String, tags: Vec<String> },
    /// Deletes a user, and closes its connections.
    DeleteUser { user: String },
    /// Replaces a user's limits, as in '{"max-connections": 10}'.
    SetUserLimits { user: String, definition: String },
    /// Lifts one of a user's limits, or all.
    ClearUserLimits {
        user: String,
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },
    /// Sets what a user may do in a vhost, as three regular expressions.
    SetPermissions {
        #[command(flatten)]
        place: InVhost,
        #[command(flatten)]
        rights: Rights,
    },
    /// Sets what a user may do in every vhost that exists.
    SetPermissionsGlobally(Rights),
    /// Shuts a user out of a vhost.
    ClearPermissions {
        #[command(flatten)]
        place: InVhost,
        user: String,
    },
    /// Sets the routing keys that a user may use with a topic exchange.
    SetTopicPermissions {
        #[command(flatten)]
        place: InVhost,
        user: String,
        exchange: String,
        write: String,
        read: String,
    },
    /// Lifts a user's topic permissions, for one exchange or for all.
    ClearTopicPermissions {
        #[command(flatten)]
        place: InVhost,
        user: String,
        exchange: Option<String>,
    },
}

#[derive(Args)]
pub struct Login {
    user: String,
    /// Other users of the machine can see it here [default: ask, or read a line of standard input]
    #[arg(value_name = "PASSWORD")]
    new_password: Option<String>,
}

#[derive(Args)]
pub struct Rights {
    user: String,
    configure: String,
    write: String,
    read: String,
}

fn user_named(name: &str) -> String {
    format!("user '{name}'")
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    match verb {
        Verb::AddUser { login, pre_hashed_password } => add_user(context, login, *pre_hashed_password).await,
        Verb::ChangePassword(login) => {
            let password = login.password()?;
            edit(context, &login.user, |old| json!({"password": password, "tags": old["tags"]})).await
        }
        Verb::ClearPassword { user } => edit(context, user, |old| json!({"tags": old["tags"]})).await,
        Verb::SetUserTags { user, tags } => {
            let tagged = |old: &Value| json!({"password_hash": old["password_hash"], "hashing_algorithm": old["hashing_algorithm"], "tags": tags});
            edit(context, user, tagged).await
        }
        Verb::DeleteUser { user } => {
            context.delete(&["users", user], user_named(user)).await?;
            Ok(context.done("user", user, "deleted"))
        }
        Verb::SetUserLimits { user, definition } => {
            set_limits(context, "user", user, json_object(definition, "the definition")?).await
        }
        Verb::ClearUserLimits { user, limit } if limit == "all" => {
            set_limits(context, "user", user, Default::default()).await
        }
        Verb::ClearUserLimits { user, limit } => {
            context.delete(&["user-limits", user, limit], user_named(user)).await?;
            Ok(context.done("user", user, "updated"))
        }
        Verb::SetPermissions { place, rights } => {
            permit(context, std::slice::from_ref(&place.vhost), rights).await
        }
        Verb::SetPermissionsGlobally(rights) => {
            let vhosts: Vec<_> = context.broker.vhosts().await?.into_iter().map(|vhost| vhost.name).collect();
            permit(context, &vhosts, rights).await
        }
        Verb::ClearPermissions { place, user } => {
            clear(context, &["permissions", &place.vhost, user], &place.vhost, user).await
        }
        Verb::SetTopicPermissions { place: InVhost { vhost }, user, exchange, write, read } => {
            check_both_exist(context, vhost, user).await?;
            let body = json!({"exchange": exchange, "write": write, "read": read});
            context.put(&["topic-permissions", vhost, user], &body, vhost_named(vhost)).await?;
            Ok(context.done("user", user, "updated"))
        }
        Verb::ClearTopicPermissions { place: InVhost { vhost }, user, exchange } => {
            let path: Vec<_> =
                ["topic-permissions", vhost, user].into_iter().chain(exchange.as_deref()).collect();
            clear(context, &path, vhost, user).await
        }
    }
}

impl Login {
    fn password(&self) -> Result<String, Failure> {
        let unreadable = |error| Failure::new(Status::Usage, format!("cannot read the password: {error}"));
        let password = match &self.new_password {
            Some(password) => password.clone(),
            None if std::io::stdin().is_terminal() => {
                rpassword::prompt_password("Password: ").map_err(unreadable)?
            }
            None => {
                let mut line = String::new();
                std::io::stdin().lock().take(MAX_PASSWORD_BYTES).read_line(&mut line).map_err(unreadable)?;
                line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        if password.is_empty() {
            return Err(Failure::new(
                Status::Usage,
                "the password is empty; for a user with none, use clear_password",
            ));
        }
        Ok(password)
    }
}

async fn add_user(context: &Context, login: &Login, is_hashed: bool) -> Result<Output, Failure> {
    let (path, field) = (Path::user(&login.user), if is_hashed { "password_hash" } else { "password" });
    let body = json!({field: login.password()?, "tags": []});
    if context.broker.exists(&path).await? {
        return Err(Failure::new(Status::Refused, format!("{} already exists", user_named(&login.user))));
    }
    context.broker.put(&path, &body).await?;
    Ok(context.done("user", &login.user, "created"))
}

async fn edit(
    context: &Context,
    user: &str,
    change: impl FnOnce(&Value) -> Value,
) -> Result<Output, Failure> {
    let old = context.get(&["users", user], user_named(user)).await?;
    context.broker.put(&Path::user(user), &change(&old)).await?;
    Ok(context.done("user", user, "updated"))
}

/// The broker's refusal does not say which of them is missing.
async fn check_both_exist(context: &Context, vhost: &str, user: &str) -> Result<(), Failure> {
    context.get(&["users", user], user_named(user)).await?;
    context.get(&["vhost-limits", vhost], vhost_named(vhost)).await.map(drop)
}

async fn permit(context: &Context, vhosts: &[String], rights: &Rights) -> Result<Output, Failure> {
    let Rights { user, configure, write, read } = rights;
    let body = json!({"configure": configure, "write": write, "read": read});
    for vhost in vhosts {
        check_both_exist(context, vhost, user).await?;
        context.broker.put(&Path::permissions(vhost, user), &body).await?;
    }
    Ok(context.done("user", user, "updated"))
}

/// Clearing what is clear succeeds.
async fn clear(context: &Context, path: &[&str], vhost: &str, user: &str) -> Result<Output, Failure> {
    check_both_exist(context, vhost, user).await?;
    match context.delete(path, String::new()).await {
        Err(failure) if failure.status != Status::NotFound => Err(failure),
        _ => Ok(context.done("user", user, "updated")),
    }
}
