//! The management API. Paths are under `/api/`.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::Agent;

use super::{Cluster, address};

impl Cluster {
    pub fn get(&self, node: usize, path: &str) -> Result<Value> {
        let mut response =
            agent().get(self.url(node, path)?).call().with_context(|| format!("GET {path}"))?;
        Ok(serde_json::from_reader(std::io::BufReader::new(response.body_mut().as_reader()))?)
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<()> {
        let request = agent().put(self.url(0, path)?).content_type("application/json");
        request.send(body.to_string()).map(drop).with_context(|| format!("PUT {path}"))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        agent().delete(self.url(0, path)?).call().map(drop).with_context(|| format!("DELETE {path}"))
    }

    /// The path of a queue, policy or other object of the login's vhost.
    pub fn path(&self, collection: &str, name: &str) -> String {
        format!("{collection}/{}/{name}", escape(&self.login.vhost))
    }

    fn url(&self, node: usize, path: &str) -> Result<String> {
        let host = address(&self.addresses.http, node, "--http")?;
        Ok(format!("http://{}:{}@{host}/api/{path}", self.login.user, self.login.password))
    }
}

fn escape(name: &str) -> String {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC).to_string()
}

fn agent() -> Agent {
    Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(60))).build().into()
}
