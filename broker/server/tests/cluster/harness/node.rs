use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use warren_api::client::{self, Credentials, Pool};
use warren_api::warren::NodeState;

use super::volume::Volume;
use super::{Client, eventually};

const SECRET: &str = "the secret of a test cluster";
const LOG_LINES_SHOWN: usize = 60;

pub type Listeners = BTreeMap<String, SocketAddr>;

/// A data directory and settings, with a process on them or not. Shows its log when a test fails.
pub struct Node {
    pub name: String,
    pub settings: BTreeMap<&'static str, String>,
    directory: TempDir,
    /// Bound but not listening, so that nobody else is given the port while the node is down.
    cluster_port: TcpSocket,
    process: Option<Child>,
    listeners: Listeners,
    volume: Option<Volume>,
    log_file: Option<PathBuf>,
}

impl Node {
    pub fn without_settings(name: &str) -> Self {
        let cluster_port = TcpSocket::new_v4().unwrap();
        cluster_port.set_reuseaddr(true).unwrap();
        cluster_port.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self {
            name: name.to_owned(),
            settings: std::env::var("WARREN_LOG").map(|filter| ("WARREN_LOG", filter)).into_iter().collect(),
            directory: TempDir::new().unwrap(),
            cluster_port,
            process: None,
            listeners: Listeners::new(),
            volume: None,
            log_file: None,
        }
    }

    pub fn new(name: &str) -> Self {
        let mut node = Self::without_settings(name);
        node.set("WARREN_NODE_NAME", name);
        node.set("WARREN_DATA_DIR", node.data_dir().display());
        node.set("WARREN_CLUSTER_SECRET", SECRET);
        node.set("WARREN_CLUSTER_LISTEN", node.cluster_address());
        for listener in
            ["WARREN_AMQP_LISTEN", "WARREN_STREAM_LISTEN", "WARREN_HTTP_LISTEN", "WARREN_METRICS_LISTEN"]
        {
            node.set(listener, "127.0.0.1:0");
        }
        node
    }

    pub fn set(&mut self, setting: &'static str, value: impl ToString) {
        self.settings.insert(setting, value.to_string());
    }

    pub fn cluster_address(&self) -> String {
        self.cluster_port.local_addr().unwrap().to_string()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// Puts the data directory on a filesystem of this size.
    pub fn confine(&mut self, bytes: u64) {
        let data_dir = self.data_dir();
        self.volume.insert(Volume::new(bytes)).link(data_dir);
    }

    pub fn volume(&self) -> &Volume {
        self.volume.as_ref().expect("the node is confined")
    }

    pub fn log_to(&mut self, file: PathBuf) {
        self.log_file = Some(file);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    pub fn listeners(&self) -> &Listeners {
        &self.listeners
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Returns once the node listens, which may be before it is ready.
    pub fn start(&mut self) {
        let mut line = String::new();
        BufReader::new(self.spawn().stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let listeners =
            line.strip_prefix("listening ").unwrap_or_else(|| panic!("{} did not start", self.name));
        self.listeners = listeners
            .split_whitespace()
            .map(|listener| listener.split_once('=').unwrap())
            .map(|(name, address)| (name.to_owned(), address.parse().unwrap()))
            .collect();
    }

    pub fn spawn(&mut self) -> &mut Child {
        assert!(!self.is_running());
        let home = self.directory.path();
        let log = self.log_file.clone().unwrap_or(home.join("log"));
        let log = File::options().create(true).append(true).open(log).unwrap();
        let program = env!("CARGO_BIN_EXE_warren");
        let mut command =
            self.volume.as_ref().map_or_else(|| Command::new(program), |it| it.command(program));
        command.arg("serve").env_clear().env("HOME", home).envs(&self.settings).current_dir(home);
        self.process.insert(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap())
    }

    pub async fn ready(&self) {
        eventually(
            &format!("{} to be ready", self.name),
            async || self.api().ready().await.err(),
            Option::is_none,
        )
        .await;
    }

    pub async fn restart(&mut self) {
        self.kill();
        self.start();
        self.ready().await;
    }

    /// `kill -9`. Does nothing if the node is down.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            let status = process.wait().unwrap();
            assert!(status.code().is_none() || thread::panicking(), "{} had stopped: {status}", self.name);
        }
    }

    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the node is running").id()
    }

    /// `name` is as `kill -s` takes it.
    pub fn signal(nodes: &[&Self], name: &str) {
        let pids = nodes.iter().map(|node| node.pid().to_string());
        let status = Command::new("sh").args(["-c", r#"kill -s "$0" "$@""#, name]).args(pids).status();
        assert!(status.unwrap().success());
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        let process = std::cell::RefCell::new(self.process.as_mut().expect("the node is running"));
        let poll = async || process.borrow_mut().try_wait().unwrap();
        let status = eventually("the process to end", poll, Option::is_some).await;
        self.process = None;
        status.unwrap()
    }

    pub async fn terminate(&mut self) {
        Self::signal(&[self], "TERM");
        assert_eq!(self.exit_status().await.code(), Some(0));
    }

    pub fn api_with(&self, credentials: Credentials) -> client::Client {
        Pool::new().unwrap().client(&format!("http://{}", self.listeners["http"]), credentials).unwrap()
    }

    pub fn api_as(&self, username: &str, password: &str) -> client::Client {
        self.api_with(Credentials::Basic { username: username.into(), password: password.into() })
    }

    pub fn api(&self) -> client::Client {
        match self.settings.get("WARREN_CLUSTER_SECRET") {
            Some(secret) => self.api_with(Credentials::from_cluster_secret(secret)),
            None => self.api_as("guest", "guest"),
        }
    }

    pub async fn state(&self) -> NodeState {
        self.api().node().await.unwrap().state
    }

    pub async fn connect_as(&self, user: &str, password: &str) -> lapin::Result<Client> {
        Client::connect(&format!("amqp://{user}:{password}@{}/%2f", self.listeners["amqp"])).await
    }

    pub async fn client(&self) -> Client {
        super::soon("a connection", self.connect_as("guest", "guest")).await.unwrap()
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let mut stream = TcpStream::connect(self.listeners["metrics"]).await.unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).await.unwrap();
        let sample = page.lines().find(|line| line.split([' ', '{']).next() == Some(name));
        sample.unwrap_or_else(|| panic!("no {name} in {page}")).rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn files(&self) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().flat_map(|entry| walk(&entry.path())).collect(),
                Err(_) => vec![path.to_owned()],
            }
        }
        walk(&self.data_dir())
    }

    /// Beside the reserve, whose size is fixed.
    pub fn disk_bytes(&self) -> u64 {
        self.files()
            .iter()
            .filter(|file| !file.ends_with("reserve"))
            .flat_map(fs::metadata)
            .map(|file| file.blocks() * 512)
            .sum()
    }

    pub fn resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kibibytes = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
        kibibytes.unwrap().parse::<u64>().unwrap() << 10
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let ended = self.process.take().and_then(|mut process| {
            let _ = process.kill();
            process.wait().ok().filter(|status| status.code().is_some())
        });
        let log = self.log();
        let failed = ended.is_some() || log.contains("panicked at");
        if failed || thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- the log of {} ends:\n{}", self.name, tail.join("\n"));
        }
        assert!(!failed || thread::panicking(), "{} panicked or stopped by itself", self.name);
    }
}
