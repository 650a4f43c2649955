//! Super streams.

use clap::{Args, Subcommand};
use serde_json::json;
use warren_api::client::{DeleteIf, Path};
use warren_api::management::NewSuperStream;

use super::InVhost;
use crate::context::{Context, vhost_named};
use crate::failure::Failure;
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Makes a super stream: an exchange, its partitions and their bindings.
    AddSuperStream {
        name: String,
        #[command(flatten)]
        place: InVhost,
        #[command(flatten)]
        options: Options,
    },
    /// Deletes a super stream with its partitions and their messages.
    DeleteSuperStream {
        name: String,
        #[command(flatten)]
        place: InVhost,
    },
}

#[derive(Args)]
pub struct Options {
    /// How many partitions to make, numbered from 0.
    #[arg(long, default_value_t = 3, conflicts_with = "binding_keys")]
    partitions: u32,
    /// Makes one partition for each of these keys.
    #[arg(long, value_name = "KEY,...")]
    binding_keys: Option<String>,
    /// How long messages are kept, such as 7D or 12h.
    #[arg(long, value_name = "AGE")]
    max_age: Option<String>,
    /// How much each partition keeps.
    #[arg(long, value_name = "BYTES")]
    max_length_bytes: Option<u64>,
    /// The size of a segment, which is what retention removes.
    #[arg(long, value_name = "BYTES")]
    stream_max_segment_size_bytes: Option<u64>,
    /// How many nodes hold each partition [default: all]
    #[arg(long, value_name = "NODES")]
    initial_cluster_size: Option<u32>,
}

impl Options {
    fn settings(&self) -> NewSuperStream {
        let arguments = [
            ("max-age", json!(self.max_age)),
            ("max-length-bytes", json!(self.max_length_bytes)),
            ("stream-max-segment-size-bytes", json!(self.stream_max_segment_size_bytes)),
            ("initial-cluster-size", json!(self.initial_cluster_size)),
        ];
        let given = arguments.into_iter().filter(|(_, value)| !value.is_null());
        NewSuperStream {
            partitions: self.binding_keys.is_none().then_some(self.partitions),
            binding_keys: self.binding_keys.clone(),
            arguments: given.map(|(name, value)| (name.to_owned(), value)).collect(),
        }
    }
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    match verb {
        Verb::AddSuperStream { name, place: InVhost { vhost }, options } => {
            let added = context.broker.add_super_stream(vhost, name, &options.settings()).await;
            added.map_err(Failure::naming(vhost_named(vhost)))?;
            Ok(context.done("super_stream", name, "created"))
        }
        Verb::DeleteSuperStream { name, place: InVhost { vhost } } => {
            let deleted = context.broker.delete(&Path::super_stream(vhost, name), DeleteIf::default()).await;
            deleted.map_err(Failure::naming(format!("super stream '{name}' in {}", vhost_named(vhost))))?;
            Ok(context.done("super_stream", name, "deleted"))
        }
    }
}
