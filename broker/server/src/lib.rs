//! The Warren message broker: sockets, threads and the clock around the state machines of
//! `warren-cluster`.

mod alarms;
mod amqp;
mod amqp10;
mod audit;
mod broker;
mod budget;
mod capacity;
pub mod config;
mod contact;
mod directory;
mod discovery;
mod entrance;
mod front;
mod http;
mod http_server;
mod json_tables;
mod lifecycle;
mod links;
mod listener;
mod log_limit;
mod logins;
mod memory;
mod metrics;
mod peers;
mod preparation;
mod quota;
mod runtime;
mod salvage;
mod stream;
mod system;
mod tls;
mod traffic;

pub use lifecycle::serve;
pub use log_limit::LogLimit;
pub use salvage::Salvage;

/// The RabbitMQ release whose behaviour Warren follows. Clients switch features on it.
const COMPATIBLE_VERSION: &str = "4.3.0";
