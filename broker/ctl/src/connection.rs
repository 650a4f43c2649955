//! Which broker to ask, and as whom.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use warren_api::client::{Client, Credentials, Pool};
use warren_api::local::{self, Contact};

use crate::failure::{Failure, Status};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The management URL [default: the node in WARREN_DATA_DIR, or WARREN_HTTP_LISTEN, or else http://127.0.0.1:15672]
    #[arg(long, global = true, env = "WARREN_URL", hide_env_values = true)]
    url: Option<String>,
    /// Log in as this user [default: use the cluster secret, or the node's own file, or else its default user]
    #[arg(short, long, global = true, env = "WARREN_USERNAME")]
    username: Option<String>,
    /// The user's password. Other users of the machine can see a flag, but not the variable.
    #[arg(long, global = true, env = "WARREN_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Gives full access without a user.
    #[arg(long, global = true, env = "WARREN_CLUSTER_SECRET", hide_env_values = true, value_name = "SECRET")]
    cluster_secret: Option<String>,
}

impl Connection {
    pub fn client(&self) -> Result<Client, Failure> {
        let (url, local_secret) = match (&self.url, own_data_dir().as_deref().and_then(Contact::read)) {
            (Some(url), _) => (url.clone(), None),
            (None, Some(Contact { url, secret })) => (url, secret),
            (None, None) => (local_url(std::env::var("WARREN_HTTP_LISTEN").ok()), None),
        };
        Pool::new()?
            .client(&url, self.credentials(local_secret)?)
            .map_err(|error| Failure::new(Status::Usage, error.to_string()))
    }

    fn credentials(&self, local_secret: Option<String>) -> Result<Credentials, Failure> {
        let basic = |username: &str, password: &str| Credentials::Basic {
            username: username.to_owned(),
            password: password.to_owned(),
        };
        match (&self.username, &self.password, self.cluster_secret.as_ref().or(local_secret.as_ref())) {
            (Some(username), Some(password), _) => Ok(basic(username, password)),
            (None, None, Some(secret)) => Ok(Credentials::from_cluster_secret(secret)),
            (None, None, None) => {
                // For a user who cannot read the node's file. The variables are not for a broker elsewhere.
                let setting = |names: [&str; 2]| {
                    let found = names.into_iter().find_map(|name| std::env::var(name).ok());
                    found.filter(|_| self.url.is_none()).unwrap_or_else(|| "guest".to_owned())
                };
                let user = setting(["WARREN_DEFAULT_USER", "RABBITMQ_DEFAULT_USER"]);
                Ok(basic(&user, &setting(["WARREN_DEFAULT_PASSWORD", "RABBITMQ_DEFAULT_PASS"])))
            }
            _ => Err(Failure::new(Status::Usage, "give both --username and --password, or neither")),
        }
    }
}

/// Of the node whose variables this process shares. The working directory is never searched: whoever can write there
/// could name a URL that is sent a password.
pub fn own_data_dir() -> Option<PathBuf> {
    let on_volume = || local::data_dir_under(std::env::var_os("WARREN_VOLUME_ROOT")?.as_ref()).ok();
    std::env::var_os("WARREN_DATA_DIR").map(PathBuf::from).or_else(on_volume)
}

/// Where a node with this listener is reached from its own machine or pod.
fn local_url(listen: Option<String>) -> String {
    let listen = listen.unwrap_or_else(|| "127.0.0.1:15672".to_owned());
    match listen.parse::<SocketAddr>() {
        Ok(mut address) if address.ip().is_unspecified() => {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
            format!("http://{address}")
        }
        _ => format!("http://{listen}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_on_every_address_is_reached_on_loopback() {
        for (listen, expected) in [
            (None, "http://127.0.0.1:15672"),
            (Some("0.0.0.0:80"), "http://127.0.0.1:80"),
            (Some("[::]:80"), "http://[::1]:80"),
            (Some("localhost:80"), "http://localhost:80"),
        ] {
            assert_eq!(local_url(listen.map(str::to_owned)), expected);
        }
    }
}
