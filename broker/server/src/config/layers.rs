//! Puts the settings together: flags win over Warren's variables, those over RabbitMQ's, and those over files.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use warren_api::conf::{self, Surroundings, Translation};

use super::{Config, Founding, files, volume};

const LISTENERS: [(&str, u16); 5] = [
    ("WARREN_AMQP_LISTEN", 5672),
    ("WARREN_STREAM_LISTEN", 5552),
    ("WARREN_HTTP_LISTEN", 15672),
    ("WARREN_METRICS_LISTEN", 15692),
    ("WARREN_CLUSTER_LISTEN", 25672),
];
const USER: &str = "WARREN_DEFAULT_USER";
const PASSWORD: &str = "WARREN_DEFAULT_PASSWORD";
const RABBITMQ_NAMES: [(&str, &str); 3] = [
    ("RABBITMQ_DEFAULT_USER", USER),
    ("RABBITMQ_DEFAULT_PASS", PASSWORD),
    ("RABBITMQ_DEFAULT_VHOST", "WARREN_DEFAULT_VHOST"),
];
/// A flag or a variable for the first also overrules a file's second.
const RIVALS: [(&str, &str); 2] = [
    ("WARREN_MEMORY_ALARM_RATIO", "WARREN_MEMORY_ALARM_BYTES"),
    ("WARREN_DISK_ALARM_RATIO", "WARREN_DISK_ALARM_BYTES"),
];

/// What came of RabbitMQ's files and variables.
#[derive(Default)]
pub struct Findings {
    pub files: Vec<PathBuf>,
    /// Each as `VARIABLE=value`.
    pub applied: Vec<String>,
    pub ignored: Vec<String>,
}

impl Findings {
    pub fn log(&self) {
        if !self.files.is_empty() {
            tracing::info!(files = ?self.files, applied = ?self.applied, "read the configuration");
        }
        self.ignored.iter().for_each(|what| tracing::warn!("has no effect: {what}"));
    }

    pub fn describe(&self) -> String {
        let mut text = String::new();
        self.applied.iter().for_each(|setting| _ = writeln!(text, "{setting}"));
        self.ignored.iter().for_each(|what| _ = writeln!(text, "has no effect: {what}"));
        text
    }
}

/// The lower layers become more flags, so that one parser judges every value.
struct Layers {
    command: Command,
    given: ArgMatches,
    flags: Vec<OsString>,
    added: Vec<&'static str>,
}

impl Layers {
    fn argument(&self, variable: &str) -> Option<&Arg> {
        self.command.get_arguments().find(|it| it.get_env().is_some_and(|name| name == variable))
    }

    fn is_given(&self, variable: &str) -> bool {
        let source = self.argument(variable).and_then(|it| self.given.value_source(it.get_id().as_str()));
        matches!(source, Some(ValueSource::CommandLine | ValueSource::EnvVariable))
    }

    fn is_set(&self, variable: &str) -> bool {
        self.is_given(variable) || self.added.contains(&variable)
    }

    /// False if a higher layer has set it.
    fn add(&mut self, variable: &'static str, value: &str) -> anyhow::Result<bool> {
        let is_overruled = RIVALS.iter().any(|&(winner, loser)| loser == variable && self.is_given(winner));
        if is_overruled || self.is_set(variable) {
            return Ok(false);
        }
        let argument = self.argument(variable).ok_or_else(|| anyhow!("{variable} is not a setting"))?;
        let flag = match (argument.get_long().unwrap_or_default(), argument.get_action().takes_values()) {
            (name, true) => format!("--{name}={value}"),
            (name, false) => format!("--{name}"),
        };
        if let Err(error) = self.command.clone().try_get_matches_from(["serve", &flag]) {
            bail!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "));
        }
        self.flags.push(flag.into());
        self.added.push(variable);
        Ok(true)
    }

    fn add_files(&mut self, translation: &Translation, findings: &mut Findings) -> anyhow::Result<()> {
        let refused: String = translation.refused.iter().map(|it| format!("\n  {it}")).collect();
        ensure!(refused.is_empty(), "correct or remove these keys:{refused}");
        findings.ignored.extend(translation.ignored.iter().map(ToString::to_string));
        for conf::Setting { variable, value, origin } in &translation.settings {
            match self
                .add(variable, value)
                .map_err(|error| anyhow!("{}", origin.remark(error.to_string())))?
            {
                true if variable.ends_with("_PASSWORD") => {
                    findings.applied.push(format!("{variable}=(hidden)"))
                }
                true => findings.applied.push(format!("{variable}={value}")),
                false => {
                    findings.ignored.push(origin.remark("a flag or a variable overrules it").to_string())
                }
            }
        }
        Ok(())
    }
}

impl Config {
    /// `flags` are the program's arguments from `serve` on.
    pub fn load(flags: Vec<OsString>) -> anyhow::Result<(Self, Findings)> {
        let command = Self::augment_args(Command::new("serve"));
        let given = command.clone().try_get_matches_from(&flags)?;
        let first = Self::from_arg_matches(&given)?;
        let mut layers = Layers { command, given, flags, added: Vec::new() };
        if !layers.is_given("WARREN_DATA_DIR") {
            files::check_no_data_variable()?;
        }
        let (files, ignored) = (files::find(&first.config_file)?, files::unread()?);
        let mut findings = Findings { files, ignored, applied: Vec::new() };

        let is_half_given = layers.is_given(USER) != layers.is_given(PASSWORD);
        for (theirs, ours) in RABBITMQ_NAMES {
            if let Some(value) = files::variable(theirs) {
                ensure!(layers.add(ours, &value)?, "set {ours} or {theirs}, not both");
            }
        }
        let has_login_in_variables = layers.is_set(USER) || layers.is_set(PASSWORD);

        let variable =
            |name: &str| std::env::var(name).map_err(|_| "it names a variable that is not set".to_owned());
        let surroundings = Surroundings { host: &first.listen_host, variable: &variable };
        let translation = conf::translate(files::read(&findings.files)?, &surroundings);
        layers.add_files(&translation, &mut findings)?;
        ensure!(
            !is_half_given || (layers.is_set(USER) && layers.is_set(PASSWORD)),
            "a default user needs both a name and a password: set {USER} and {PASSWORD}"
        );

        for (variable, port) in LISTENERS {
            let host = &first.listen_host;
            let address =
                if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
            layers.add(variable, &address)?;
        }
        let mut config =
            Self::from_arg_matches(&layers.command.clone().try_get_matches_from(&layers.flags)?)?;
        config.first_boot.is_chosen_by_variable = has_login_in_variables;
        if !layers.is_given("WARREN_DATA_DIR") {
            config.data_dir = volume::choose(config.volume_root.as_deref(), config.data_dir)?;
        }
        if let Some(discovery) = translation.discovery {
            let has_peers = !config.peers.is_empty() || config.founding == Founding::External;
            ensure!(has_peers, "{discovery}: set WARREN_PEERS, or remove the key to run one node");
            findings.ignored.push(discovery.to_string());
        }
        findings.ignored.extend(config.unused_by_first_boot());
        Ok((config.checked()?, findings))
    }
}
