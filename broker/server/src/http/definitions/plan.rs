//! From a definitions file to the changes that it asks for. Each is tried on a copy of the metadata, so
//! that a file with a mistake changes nothing.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;
use warren_core::metadata::{
    BindingSpec, Command, Component, Definition, Limit, LinkChange, Metadata, MetadataError, Resource,
    Target, UserDefinition,
};
use warren_core::policy::PolicyKind;
use warren_core::roster::Site;

use crate::broker::Broker;
use crate::http::body::Body;
use crate::http::load::MAX_BODY_BYTES;
use crate::http::restore::sites;
use crate::http::{ApiError, exchanges, parameters, permissions, policies, queues, users, vhosts};
use crate::links::{self, Refusal};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MAX_WARNINGS: usize = 100;

type Reader = fn(&mut Plan, Body) -> Result<(), ApiError>;

/// In an order in which each refers only to earlier ones; with whether one vhost's file can have it.
const SECTIONS: [(&str, Reader, bool); 10] = [
    ("users", Plan::user, false),
    ("vhosts", Plan::vhost, false),
    ("permissions", Plan::permission, false),
    ("topic_permissions", Plan::topic_permission, false),
    ("global_parameters", Plan::global_parameter, false),
    ("parameters", Plan::parameter, true),
    ("policies", Plan::policy, true),
    ("exchanges", Plan::exchange, true),
    ("queues", Plan::queue, true),
    ("bindings", Plan::binding, true),
];

/// An item of the file.
#[derive(Clone, Copy, Default)]
pub struct Place {
    section: &'static str,
    index: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.section, self.index)
    }
}

pub struct Plan {
    pub steps: Vec<(Place, Command)>,
    /// What is not taken as the file has it.
    pub warnings: Vec<String>,
    broker: Broker,
    /// As it will be after the steps.
    metadata: Metadata,
    sites: Box<dyn Iterator<Item = Site> + Send>,
    only: Option<String>,
    creator: Option<String>,
    is_start_up: bool,
    place: Place,
}

impl Plan {
    /// With `only`, everything goes into that vhost.
    pub fn of(
        broker: Broker,
        file: &[u8],
        only: Option<String>,
        creator: Option<String>,
        is_start_up: bool,
    ) -> Result<Self, ApiError> {
        let mut sections = split(file)?;
        let mut plan = Self {
            steps: Vec::new(),
            warnings: Vec::new(),
            metadata: Metadata::clone(&broker.metadata()),
            sites: Box::new(sites(&broker)),
            broker,
            only,
            creator,
            is_start_up,
            place: Place::default(),
        };
        for (section, read, is_of_a_vhost) in SECTIONS {
            let Some(list) = sections.remove(section) else { continue };
            let items: Option<Vec<&RawValue>> = serde_json::from_str(list.get())
                .map_err(|_| ApiError::bad_request(format!("'{section}' must be a list")))?;
            for (index, item) in items.into_iter().flatten().enumerate() {
                plan.place = Place { section, index };
                if plan.only.is_some() && !is_of_a_vhost {
                    plan.warn(format!("left out, as one vhost's import takes no {section}"));
                    break;
                }
                let taken = parse(item).and_then(|body| read(&mut plan, body));
                taken.map_err(|error| {
                    error.into_bad_request().about(&format!("nothing was imported: {}", plan.place))
                })?;
            }
        }
        // A link that started early would declare its queues before the file does, and differently.
        plan.steps.sort_by_key(|(_, command)| matches!(command, Command::Links(LinkChange::PutParameter(_))));
        match sections.keys().find(|name| !warren_api::EXPORT_HEADING.contains(&name.as_str())) {
            Some(name) => {
                Err(ApiError::bad_request(format!("nothing was imported: '{name}' is not a section")))
            }
            None => Ok(plan),
        }
    }

    fn add(&mut self, command: Command) -> Result<(), ApiError> {
        self.broker.check_cost(&command)?;
        if self.metadata.apply(command.clone()).result?.is_change() {
            self.steps.push((self.place, command));
        }
        Ok(())
    }

    /// A queue or an exchange that exists stays as it is.
    fn compare(&mut self, command: &Command) {
        if let Some(Err(error)) = self.metadata.preview(command) {
            self.warn(format!("the existing one is kept: {}", error.detail));
        }
    }

    fn warn(&mut self, warning: String) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(format!("{}: {warning}", self.place)),
            MAX_WARNINGS => self.warnings.push("further warnings are left out".to_owned()),
            _ => {}
        }
    }

    fn vhost_of(&self, body: &mut Body) -> Result<String, ApiError> {
        self.only.clone().map_or_else(|| body.required_text("vhost"), Ok)
    }

    fn user(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (name, limits) = (body.required_text("name")?, body.object("limits")?);
        body.default_to("tags", "");
        match users::read(&self.metadata, &name, body)? {
            // RabbitMQ keeps its guest to loopback by a setting, which the file does not have.
            Command::PutUser { name, password_hash, tags, .. }
                if name == "guest" && self.metadata.user(&name).is_none() =>
            {
                if self.metadata.shared_settings().loopback_users.is_none() {
                    self.warn("guest may log in from loopback only".to_owned());
                }
                let user = UserDefinition {
                    name,
                    password_hash,
                    tags,
                    previous_password: None,
                    loopback_only: true,
                };
                self.add(Command::Import {
                    definition: Box::new(Definition::User(user)),
                    site: self.broker.site(),
                })?;
            }
            command => self.add(command)?,
        }
        self.limits(limits, &Limit::OF_USERS, |limit, value| Command::SetUserLimit {
            user: name.clone(),
            limit,
            value,
        })
    }

    fn limits(
        &mut self,
        mut body: Body,
        known: &[Limit],
        command: impl Fn(Limit, Option<i64>) -> Command,
    ) -> Result<(), ApiError> {
        for &limit in known {
            if let Some(value) = body.integer(limit.name())? {
                self.add(command(limit, Some(value)))?;
            }
        }
        body.finish()
    }

    fn vhost_limits(&mut self, vhost: &str, body: Body) -> Result<(), ApiError> {
        self.limits(body, &Limit::OF_VHOSTS, |limit, value| Command::SetVhostLimit {
            vhost: vhost.to_owned(),
            limit,
            value,
        })
    }

    fn vhost(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (name, limits) = (body.required_text("name")?, body.object("limits")?);
        body.flatten("metadata")?;
        let (update, more) = vhosts::read(&self.broker, &name, self.creator.clone(), body)?;
        [update].into_iter().chain(more).try_for_each(|command| self.add(command))?;
        self.vhost_limits(&name, limits)
    }

    fn permission(&mut self, mut body: Body) -> Result<(), ApiError> {
        self.add(permissions::read(body.required_text("vhost")?, body.required_text("user")?, body)?)
    }

    fn topic_permission(&mut self, mut body: Body) -> Result<(), ApiError> {
        self.add(permissions::read_topic(body.required_text("vhost")?, body.required_text("user")?, body)?)
    }

    fn global_parameter(&mut self, mut body: Body) -> Result<(), ApiError> {
        let name = body.required_text("name")?;
        // That one is the old cluster's own.
        if name == "internal_cluster_id" { Ok(()) } else { self.add(parameters::read_global(&name, body)?) }
    }

    fn parameter(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (vhost, name) = (self.vhost_of(&mut body)?, body.required_text("name")?);
        let component = body.required_text("component")?;
        if let Some(component) = Component::named(&component) {
            let (value, author) = (body.any("value").unwrap_or_default(), body.text("warren_author")?);
            body.finish()?;
            return self.link_parameter(&vhost, component, &name, value, author.as_deref());
        }
        let value = body.object("value")?;
        body.finish()?;
        // An import lifts no limit: RabbitMQ's files never name Warren's quotas.
        let commands = parameters::commands(&component, &vhost, &name, Some(value))?.into_iter();
        commands
            .filter(|it| !matches!(it, Command::SetVhostLimit { value: None, .. }))
            .try_for_each(|it| self.add(it))
    }

    fn link_parameter(
        &mut self,
        vhost: &str,
        component: Component,
        name: &str,
        value: serde_json::Value,
        author: Option<&str>,
    ) -> Result<(), ApiError> {
        let (home, kind) =
            (self.metadata.vhost(vhost).ok_or_else(|| MetadataError::no_vhost(vhost))?, component.name());
        match links::admit(&self.metadata, home, component, name, value, author) {
            Ok(spec) if self.is_start_up && home.has_spent(&spec) => {
                self.warn(format!("{kind} '{name}' has finished, and is left out"))
            }
            Ok(spec) => self.add(Command::Links(LinkChange::PutParameter(spec)))?,
            Err(Refusal::Invalid(reason)) => {
                return Err(ApiError::bad_request(format!("{kind} '{name}': {reason}")));
            }
            Err(Refusal::NotHere(reason)) => self.warn(format!("{kind} '{name}' is left out: {reason}")),
        }
        Ok(())
    }

    fn policy(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (vhost, name) = (self.vhost_of(&mut body)?, body.required_text("name")?);
        self.add(Command::PutPolicy(policies::read(PolicyKind::Regular, &vhost, &name, body)?))
    }

    fn exchange(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (vhost, name) = (self.vhost_of(&mut body)?, body.required_text("name")?);
        body.default_to("durable", true);
        let command = Command::DeclareExchange(exchanges::read(&vhost, &name, body)?);
        match self.metadata.exchange(&vhost, &name) {
            None => return self.add(command),
            Some(_) if name.is_empty() || Resource::exchange(&vhost, &name).is_reserved() => {}
            Some(_) => self.compare(&command),
        }
        Ok(())
    }

    fn queue(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (vhost, name) = (self.vhost_of(&mut body)?, body.required_text("name")?);
        body.default_to("durable", true);
        let site = self.sites.next().unwrap_or_else(|| self.broker.site());
        let mut declaration = queues::read(&vhost, &name, site, body)?;
        declaration.server_named = Resource::queue(&vhost, &name).is_reserved();
        let command = Command::DeclareQueue(declaration);
        if self.metadata.queue(&vhost, &name).is_none() {
            return self.add(command);
        }
        self.compare(&command);
        Ok(())
    }

    fn binding(&mut self, mut body: Body) -> Result<(), ApiError> {
        let (vhost, source) = (self.vhost_of(&mut body)?, body.required_text("source")?);
        let name = body.required_text("destination")?;
        let destination = match body.required_text("destination_type")?.as_str() {
            "queue" => Target::Queue(name),
            "exchange" => Target::Exchange(name),
            _ => return Err(ApiError::bad_request("'destination_type' must be queue or exchange")),
        };
        let (key, arguments) =
            (body.text("routing_key")?.unwrap_or_default().into(), body.table("arguments")?);
        body.finish()?;
        self.add(Command::Bind(BindingSpec { vhost, source, destination, key, arguments }))
    }
}

fn split(file: &[u8]) -> Result<BTreeMap<String, &RawValue>, ApiError> {
    serde_json::from_slice(file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file)).map_err(|error| {
        // The message for a wrong type would quote the value.
        ApiError::bad_request(match error.is_data() {
            true => "the definitions must be a JSON object".to_owned(),
            false => format!("not_json: {error}"),
        })
    })
}

fn parse(item: &RawValue) -> Result<Body, ApiError> {
    if item.get().len() > MAX_BODY_BYTES {
        return Err(ApiError::bad_request(format!("an item may have at most {MAX_BODY_BYTES} bytes")));
    }
    Body::parse(item.get().as_bytes())
}
