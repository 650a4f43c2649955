//! Which changes to the metadata are audited, and what is said of them. It is never a password or its hash.

use warren_core::access::PasswordHash;
use warren_core::metadata::{Command, Definition, LinkChange, Metadata, Target};
use warren_core::policy::PolicyKind;

use super::{Actor, Deed};

fn access(action: &'static str, vhost: Option<&str>, name: &str, detail: String) -> Deed {
    Deed { action, vhost: vhost.map(str::to_owned), name: name.to_owned(), detail, changes_access: true }
}

fn within(action: &'static str, vhost: &str, name: &str, detail: String) -> Deed {
    Deed { changes_access: false, ..access(action, Some(vhost), name, detail) }
}

/// `metadata` is from before the change.
pub fn of(command: &Command, actor: &Actor, metadata: &Metadata) -> Option<Deed> {
    let none = String::new();
    Some(match command {
        Command::Owned { owner, command } => {
            let deed = of(command, actor, metadata)?;
            Deed { detail: format!("for {owner}; {}", deed.detail).trim_end_matches("; ").to_owned(), ..deed }
        }
        Command::Import { definition, site } => match &**definition {
            Definition::User(user) => put_user(metadata, &user.name, &user.tags, &user.password_hash),
            other => of(&other.costs_as(site)?, actor, metadata)?,
        },
        Command::PutUser { name, password_hash, tags, .. } => put_user(metadata, name, tags, password_hash),
        Command::DeleteUser { name } => access("delete_user", None, name, none),
        Command::PutPermission { vhost, user, configure, write, read } => access(
            "set_permissions",
            Some(vhost),
            user,
            format!("configure {configure:?}, write {write:?}, read {read:?}"),
        ),
        Command::DeletePermission { vhost, user } => access("clear_permissions", Some(vhost), user, none),
        Command::PutTopicPermission { vhost, user, exchange, write, read } => {
            let detail = format!("exchange {exchange:?}, write {write:?}, read {read:?}");
            access("set_topic_permissions", Some(vhost), user, detail)
        }
        Command::DeleteTopicPermission { vhost, user, exchange } => {
            let detail = exchange.as_ref().map_or(none, |exchange| format!("exchange {exchange:?}"));
            access("clear_topic_permissions", Some(vhost), user, detail)
        }
        Command::PutVhost(vhost) if metadata.vhost(&vhost.name).is_none() => {
            let detail = vhost.creator.as_ref().map_or(none, |user| format!("every permission to {user:?}"));
            access("add_vhost", Some(&vhost.name), &vhost.name, detail)
        }
        Command::DeleteVhost { name, .. } => access("delete_vhost", Some(name), name, none),
        Command::ProtectVhost { name, is_protected } => {
            access(if *is_protected { "protect_vhost" } else { "unprotect_vhost" }, Some(name), name, none)
        }
        Command::DeleteExchange { vhost, name, .. } => within("delete_exchange", vhost, name, none),
        Command::DeleteSuperStream { vhost, name, .. } => within("delete_super_stream", vhost, name, none),
        // To an application, unbinding is routine.
        Command::Unbind(binding) if actor.protocol == "http" => {
            let (Target::Queue(to) | Target::Exchange(to)) = &binding.destination;
            let detail = format!("to {to:?} with key {:?}", String::from_utf8_lossy(&binding.key));
            within("delete_binding", &binding.vhost, &binding.source, detail)
        }
        // A policy can empty a queue.
        Command::PutPolicy(policy) => {
            let action =
                if policy.kind == PolicyKind::Regular { "set_policy" } else { "set_operator_policy" };
            within(action, &policy.vhost, &policy.name, format!("pattern {:?}", policy.pattern))
        }
        Command::DeletePolicy { vhost, kind, name } => within(
            if *kind == PolicyKind::Regular { "clear_policy" } else { "clear_operator_policy" },
            vhost,
            name,
            none,
        ),
        Command::Links(LinkChange::PutParameter(it)) => {
            let detail = format!("{} {}", it.component.name(), crate::links::shown_value(it));
            within("set_parameter", &it.vhost, &it.name, detail)
        }
        Command::Links(LinkChange::DeleteParameter { vhost, component, name }) => {
            within("clear_parameter", vhost, name, component.name().to_owned())
        }
        Command::Links(LinkChange::SetHosts { vhost, hosts }) => match hosts {
            Some(hosts) => access("set_link_hosts", Some(vhost), vhost, format!("{hosts:?}")),
            None => access("clear_link_hosts", Some(vhost), vhost, none),
        },
        _ => return None,
    })
}

fn put_user(metadata: &Metadata, name: &str, tags: &[String], password: &PasswordHash) -> Deed {
    let (action, more) = match metadata.user(name) {
        None => ("add_user", ""),
        Some(user) if user.password_hash == *password => ("change_user", ""),
        Some(_) => ("change_user", "new password; "),
    };
    access(action, None, name, format!("{more}tags {tags:?}"))
}
