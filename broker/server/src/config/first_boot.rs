//! What a new cluster begins with.

use std::path::PathBuf;

use clap::Args;
use warren_core::access::PasswordHash;
use warren_core::metadata::{Command, FirstUser, SharedSettings, VhostUpdate};
use warren_core::queue::QueueKind;

use super::{Config, Founding};
use crate::system;

const GUEST: &str = "guest";
const ADMINISTRATOR: &str = "administrator";
const EVERYTHING: &str = ".*";

#[derive(Args)]
#[command(next_help_heading = "A new cluster")]
pub struct FirstBoot {
    /// The first user [default: guest, from loopback only]
    #[arg(long, env = "WARREN_DEFAULT_USER", value_name = "NAME")]
    default_user: Option<String>,

    /// That user's password.
    #[arg(long, env = "WARREN_DEFAULT_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    pub(super) default_password: Option<String>,

    /// The first vhost [default: /]
    #[arg(long, env = "WARREN_DEFAULT_VHOST", value_name = "NAME")]
    default_vhost: Option<String>,

    /// The first user's tags [default: administrator]
    #[arg(long, env = "WARREN_DEFAULT_USER_TAGS", value_name = "TAG,...")]
    default_user_tags: Option<String>,

    /// What that user may configure [default: .*]
    #[arg(long, env = "WARREN_DEFAULT_CONFIGURE", value_name = "PATTERN")]
    default_configure: Option<String>,

    /// What that user may write to [default: .*]
    #[arg(long, env = "WARREN_DEFAULT_WRITE", value_name = "PATTERN")]
    default_write: Option<String>,

    /// What that user may read from [default: .*]
    #[arg(long, env = "WARREN_DEFAULT_READ", value_name = "PATTERN")]
    default_read: Option<String>,

    /// A definitions file, or a directory of them, to import at every start. No default user or vhost is made then.
    #[arg(long, env = "WARREN_DEFINITIONS", value_name = "PATH")]
    pub definitions: Option<PathBuf>,

    /// Import them only if they have changed since this node last did.
    #[arg(long, env = "WARREN_DEFINITIONS_SKIP_UNCHANGED")]
    pub definitions_skip_unchanged: bool,

    /// A `guest` that a file names stays on loopback, as in RabbitMQ. One that a variable names does not, as in
    /// RabbitMQ's image.
    #[arg(skip)]
    pub(super) is_chosen_by_variable: bool,
}

fn names(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

impl Config {
    fn has_usual_rights(&self) -> bool {
        let FirstBoot {
            default_vhost,
            default_user_tags,
            default_configure,
            default_write,
            default_read,
            ..
        } = &self.first_boot;
        [default_vhost, default_user_tags, default_configure, default_write, default_read]
            .iter()
            .all(|setting| setting.is_none())
    }

    /// It is also where an AMQP 1.0 client that names no vhost goes.
    pub(crate) fn default_vhost(&self) -> &str {
        self.first_boot.default_vhost.as_deref().unwrap_or("/")
    }

    pub(crate) fn first_user(&self) -> FirstUser {
        let settings = &self.first_boot;
        let or = |setting: &Option<String>, default: &str| setting.as_deref().unwrap_or(default).to_owned();
        let name = or(&settings.default_user, GUEST);
        FirstUser {
            loopback_only: name == GUEST && !settings.is_chosen_by_variable,
            name,
            password_hash: PasswordHash::new(
                or(&settings.default_password, GUEST).as_bytes(),
                system::random(),
            ),
            tags: names(&or(&settings.default_user_tags, ADMINISTRATOR)),
            vhost: VhostUpdate {
                name: or(&settings.default_vhost, "/"),
                description: "Default virtual host".to_owned(),
                default_queue_type: self.default_queue_type,
                ..VhostUpdate::default()
            },
            permissions: [&settings.default_configure, &settings.default_write, &settings.default_read]
                .map(|pattern| or(pattern, EVERYTHING)),
        }
    }

    pub(crate) fn initialise(&self) -> Command {
        let first = self.first_user();
        if self.first_boot.definitions.is_some() {
            Command::Begin(None)
        } else if self.has_usual_rights() && self.default_queue_type == QueueKind::Classic {
            // Every release can read this one.
            let FirstUser { name, password_hash, loopback_only, .. } = first;
            Command::Initialise { user: name, password_hash, loopback_only }
        } else {
            Command::Begin(Some(Box::new(first)))
        }
    }

    pub(crate) fn shared_settings(&self) -> SharedSettings {
        let listed = self.loopback_users.as_deref().map(|list| if list == "none" { "" } else { list });
        SharedSettings { loopback_users: listed.map(names), consumer_timeout: self.consumer_timeout_millis }
    }

    pub(super) fn unused_by_first_boot(&self) -> Option<String> {
        // The operator makes its user itself.
        let FirstBoot { default_user, default_password, .. } = &self.first_boot;
        let has_login =
            self.founding == Founding::Auto && (default_user.is_some() || default_password.is_some());
        let unused = match self.first_boot.definitions {
            Some(_) if has_login || !self.has_usual_rights() => {
                "the default user and vhost: as in RabbitMQ, they are not made when definitions are loaded"
            }
            None if self.first_boot.definitions_skip_unchanged => {
                "skipping unchanged definitions: there are none"
            }
            _ => return None,
        };
        Some(unused.to_owned())
    }
}
