//! Finding and reading RabbitMQ's configuration files, and what else a RabbitMQ container may have been given.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use warren_api::conf::{self, Line};
use warren_api::{PLUGINS, local};

const USUAL_DIRECTORY: &str = "/etc/rabbitmq";
const MAX_FILES: usize = 1000;

/// Erlang terms that mention one of these would decide who gets in.
const ACCESS_TERMS: [&str; 7] = [
    "auth_backends",
    "auth_mechanisms",
    "credential_validator",
    "default_pass",
    "listeners",
    "loopback_users",
    "ssl_options",
];

const IGNORED_VARIABLES: [(&str, &str); 10] = [
    ("RABBITMQ_ERLANG_COOKIE", "nodes prove WARREN_CLUSTER_SECRET to each other"),
    ("RABBITMQ_NODENAME", "set WARREN_NODE_NAME"),
    ("RABBITMQ_NODE_PORT", "set WARREN_AMQP_LISTEN"),
    ("RABBITMQ_DIST_PORT", "set WARREN_CLUSTER_LISTEN"),
    ("RABBITMQ_MNESIA_BASE", "set WARREN_DATA_DIR"),
    ("RABBITMQ_MNESIA_DIR", "set WARREN_DATA_DIR"),
    ("RABBITMQ_LOGS", "the log goes to standard error"),
    ("RABBITMQ_LOG_BASE", "the log goes to standard error"),
    ("RABBITMQ_USE_LONGNAME", "a node's name is only a label"),
    ("RABBITMQ_VM_MEMORY_HIGH_WATERMARK", "set WARREN_MEMORY_ALARM_RATIO"),
];

/// Without these, the node would be more open than its owner meant.
const REFUSED_VARIABLES: [(&str, &str); 5] = [
    ("RABBITMQ_DEFAULT_USER_FILE", "set RABBITMQ_DEFAULT_USER, or default_user in a mounted file"),
    ("RABBITMQ_DEFAULT_PASS_FILE", "set RABBITMQ_DEFAULT_PASS, or default_pass in a mounted file"),
    ("RABBITMQ_NODE_IP_ADDRESS", "set WARREN_LISTEN_HOST"),
    ("RABBITMQ_SSL_CERTFILE", "set WARREN_TLS_CERTIFICATE"),
    ("RABBITMQ_MANAGEMENT_SSL_CERTFILE", "set WARREN_TLS_CERTIFICATE"),
];

/// They say where the volume is, and data that went elsewhere would go with the container.
pub fn check_no_data_variable() -> anyhow::Result<()> {
    match ["RABBITMQ_MNESIA_BASE", "RABBITMQ_MNESIA_DIR"].into_iter().find(|name| variable(name).is_some()) {
        Some(name) => {
            bail!("{name} is not supported: set WARREN_DATA_DIR to an empty directory on that volume")
        }
        None => Ok(()),
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The main file, and then the additional ones by name. One that was asked for must exist.
pub fn find(chosen: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    if !chosen.is_empty() {
        return Ok(chosen.iter().map(|path| expand(path)).collect::<anyhow::Result<Vec<_>>>()?.concat());
    }
    let usual = |name| Some(Path::new(USUAL_DIRECTORY).join(name)).filter(|path| path.exists());
    let main = variable("RABBITMQ_CONFIG_FILE").map(|path| match Path::new(&path).is_file() {
        false if !path.ends_with(".conf") => PathBuf::from(format!("{path}.conf")),
        _ => PathBuf::from(path),
    });
    let more = variable("RABBITMQ_CONFIG_FILES").map(PathBuf::from).or_else(|| usual("conf.d"));
    let more = more.as_deref().map(expand).transpose()?.unwrap_or_default();
    Ok(main.or_else(|| usual("rabbitmq.conf")).into_iter().chain(more).collect())
}

/// A file, a directory of `*.conf`, or a name with one `*` in it.
fn expand(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    match path.file_name().and_then(|name| name.to_str()?.split_once('*')).zip(path.parent()) {
        _ if path.is_dir() => files_in(path, "", ".conf"),
        Some(((start, end), directory)) if !end.contains('*') => {
            files_in(&Path::new(".").join(directory), start, end)
        }
        _ => Ok(vec![path.to_owned()]),
    }
}

/// By name, and without hidden ones: a mounted ConfigMap has those beside its files.
pub fn files_in(directory: &Path, start: &str, end: &str) -> anyhow::Result<Vec<PathBuf>> {
    let context = || format!("cannot list {}", directory.display());
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).with_context(context)? {
        let entry = entry.with_context(context)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(start) && name.ends_with(end) && !name.starts_with('.') && !entry.path().is_dir()
        {
            ensure!(found.len() < MAX_FILES, "{} has more than {MAX_FILES} files", directory.display());
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = File::open(path).and_then(|file| local::read_text(file, conf::MAX_BYTES));
    Ok(read.with_context(|| format!("cannot read {}", path.display()))?.0)
}

pub fn read(files: &[PathBuf]) -> anyhow::Result<Vec<Line>> {
    let mut lines = Vec::new();
    for path in files {
        lines
            .extend(conf::parse(&read_text(path)?, &path.display().to_string()).map_err(anyhow::Error::msg)?);
    }
    Ok(lines)
}

/// What has no effect among RabbitMQ's variables and its files of Erlang terms or shell.
pub fn unread() -> anyhow::Result<Vec<String>> {
    if let Some((name, instead)) = REFUSED_VARIABLES.iter().find(|(name, _)| variable(name).is_some()) {
        bail!("{name} is not supported: {instead}");
    }
    let set = IGNORED_VARIABLES.iter().filter(|(name, _)| variable(name).is_some());
    let mut ignored: Vec<String> = set.map(|(name, why)| format!("{name}: {why}")).collect();

    let file = |setting: Option<&str>, usual: &str| {
        let path =
            setting.and_then(variable).map_or_else(|| Path::new(USUAL_DIRECTORY).join(usual), PathBuf::from);
        let found = path.is_file().then(|| read_text(&path)).transpose()?;
        anyhow::Ok(found.map(|text| (path.display().to_string(), without_comments(&text))))
    };
    let arguments = "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS";
    let unreadable = [
        variable(arguments).map(|text| (arguments.to_owned(), text)),
        file(Some("RABBITMQ_ADVANCED_CONFIG_FILE"), "advanced.config")?,
        file(None, "rabbitmq.config")?,
        file(Some("RABBITMQ_CONF_ENV_FILE"), "rabbitmq-env.conf")?,
    ];
    for (name, text) in
        unreadable.into_iter().flatten().filter(|(_, text)| text.contains(char::is_alphabetic))
    {
        if let Some(term) = ACCESS_TERMS.iter().find(|term| text.to_lowercase().contains(**term)) {
            bail!("{name} sets {term}, and Warren cannot read it: move that to rabbitmq.conf");
        }
        ignored.push(format!("{name}: Warren reads no Erlang terms or shell"));
    }
    if let Some((name, text)) = file(Some("RABBITMQ_ENABLED_PLUGINS_FILE"), "enabled_plugins")? {
        let plugins = text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty());
        let missing =
            plugins.filter(|plugin| !PLUGINS.contains(plugin) && *plugin != "rabbitmq_management_agent");
        ignored.extend(missing.map(|plugin| format!("{plugin} ({name}): Warren does not have this plugin")));
    }
    Ok(ignored)
}

fn without_comments(text: &str) -> String {
    text.lines().filter(|line| !line.trim_start().starts_with(['%', '#'])).collect::<Vec<_>>().join("\n")
}
