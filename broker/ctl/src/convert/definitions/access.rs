//! The users, vhosts and permissions of an export.

use serde_json::{Value, json};

use super::Converter;
use super::item::{Item, table};
use crate::convert::names;
use crate::convert::rules::{self, Fields};

const TAGS: [&str; 4] = ["management", "policymaker", "monitoring", "administrator"];
/// The base64 of a salt with a SHA-256 or a SHA-512 digest, by which the operator tells them apart.
const HASH_LENGTHS: [usize; 2] = [48, 92];

fn limits(
    converter: &mut Converter<'_>,
    given: Fields,
    known: [&str; 2],
    subject: &str,
) -> Result<Fields, String> {
    let (mut given, mut limits) = (Item { left: given }, Fields::new());
    for name in known {
        limits.extend(given.integer(&format!("max-{name}"))?.map(|value| (name.to_owned(), value.into())));
    }
    rules::keep_only(&mut given.left, &[], "limits.", subject, converter.conversion);
    Ok(limits)
}

pub fn user(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (username, tags, given_limits) = (item.text("name")?, item.tags()?, item.table("limits")?);
    let (password, hash) = (item.optional_text("password")?, item.optional_text("password_hash")?);
    item.take("hashing_algorithm");
    let subject = format!("User '{username}'");
    converter.carried.insert(["User", "", &username].map(str::to_owned), username != "guest");
    if username == "guest" {
        let why = "with its permissions, as a User could log in from anywhere and not only from loopback";
        converter.conversion.lose(&subject, why);
        return Ok(());
    }
    let credentials = match (password.filter(|it| !it.is_empty()), hash.unwrap_or_default()) {
        (Some(password), _) => json!({ "username": username, "password": password }),
        (None, hash) if hash.is_empty() || HASH_LENGTHS.contains(&hash.len()) => {
            json!({ "username": username, "passwordHash": hash })
        }
        (None, _) => {
            let why = "its password, whose hash is neither SHA-256 nor SHA-512: put one in its Secret";
            converter.conversion.lose(&subject, why);
            json!({ "username": username, "passwordHash": "" })
        }
    };
    let (tags, others): (Vec<_>, Vec<_>) = tags.into_iter().partition(|tag| TAGS.contains(&tag.as_str()));
    others.iter().for_each(|tag| {
        converter.conversion.lose(&subject, format!("the tag '{tag}': a User cannot have it"))
    });

    let name = names::of(converter.cluster, &[&username], "");
    let secret = format!("{name}-import");
    converter.add_secret(&secret, credentials)?;
    let limits = limits(converter, given_limits, ["connections", "channels"], &subject)?;
    converter.add(
        "User",
        &name,
        json!({ "importCredentialsSecret": { "name": secret }, "tags": tags, "limits": limits }),
    )
}

pub fn vhost(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let name = item.text("name")?;
    let subject = format!("Vhost '{name}'");
    let metadata = item.table("metadata")?;
    item.left.extend(metadata);
    if item.optional_text("description")?.is_some_and(|it| !it.is_empty() && it != "Default virtual host") {
        converter.conversion.lose(&subject, "its description: a Vhost has none");
    }
    let mut given_limits = item.table("limits")?;
    given_limits.extend(converter.limits.remove(&name).as_ref().and_then(table).unwrap_or_default());
    let kind = item.optional_text("default_queue_type")?;
    let mut spec = json!({
        "defaultQueueType": kind.filter(|it| !["", "undefined", "classic"].contains(&it.as_str())),
        "tags": item.tags()?,
        "limits": limits(converter, given_limits, ["connections", "queues"], &subject)?,
    });
    if name == "/" {
        // A cluster has this one already, and it should outlast the manifest.
        if rules::is_empty(&spec) {
            return Ok(());
        }
        spec["deletionPolicy"] = "retain".into();
    }
    spec["name"] = name.as_str().into();
    converter.add("Vhost", &names::of(converter.cluster, &[&name], ""), spec)
}

pub fn permission(converter: &mut Converter<'_>, item: &mut Item, kind: &'static str) -> Result<(), String> {
    let (vhost, user) = (converter.vhost_of(item)?, item.text("user")?);
    let first = if kind == "Permission" { "configure" } else { "exchange" };
    let patterns =
        json!({ first: item.text(first)?, "write": item.text("write")?, "read": item.text("read")? });
    let exchange = patterns["exchange"].as_str();
    let name = converter.name_in(&vhost, &[&*user].into_iter().chain(exchange).collect::<Vec<_>>(), "");
    let (field, who): (_, Value) = match converter.was_carried("User", "", &user) {
        Some(false) => return Ok(()),
        Some(true) => ("userReference", json!({ "name": names::of(converter.cluster, &[&user], "") })),
        None => ("user", user.as_str().into()),
    };
    converter.add(kind, &name, json!({ "vhost": vhost, field: who, "permissions": patterns }))
}
