//! `warrenctl convert`: Warren's manifests from RabbitMQ's definitions, or from manifests for its operators.

mod cluster;
mod definitions;
mod input;
mod manifests;
mod names;
mod rules;

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::table::printable;

const API_VERSION: &str = "warrenmq.io/v1beta1";

#[derive(Args)]
pub struct Options {
    /// JSON or YAML; - is standard input.
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The RabbitCluster that definitions are for. Manifests name their own.
    #[arg(long, value_name = "NAME", value_parser = names::cluster)]
    cluster: Option<String>,
    /// The vhost for the definitions of a single one [default: the one that they came from]
    #[arg(short = 'p', long)]
    vhost: Option<String>,
    /// Exits with 65 if anything was not carried.
    #[arg(long)]
    strict: bool,
}

#[derive(Default)]
struct Conversion {
    manifests: Vec<Value>,
    not_carried: Vec<String>,
    /// What was carried, and needs a look all the same.
    to_check: Vec<String>,
}

impl Conversion {
    fn lose(&mut self, subject: &str, what: impl std::fmt::Display) {
        self.not_carried.push(printable(&format!("{subject}: {what}")).to_string());
    }

    fn remark(&mut self, subject: &str, what: impl std::fmt::Display) {
        self.to_check.push(printable(&format!("{subject}: {what}")).to_string());
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let lost = self.not_carried.iter().map(|it| format!("not carried: {it}"));
        lost.chain(self.to_check.iter().map(|it| format!("check: {it}")))
    }
}

fn refused(message: String) -> Failure {
    Failure::new(Status::Refused, message)
}

pub fn run(options: &Options) -> Result<Output, Failure> {
    let (mut conversion, mut taken) = (Conversion::default(), names::Taken::default());
    let (mut resources, mut has_definitions) = (Vec::new(), false);
    for file in &options.files {
        let (name, documents) = input::read(file)?;
        for (document, number) in documents.into_iter().zip(1..) {
            let place = format!("{name}, document {number}");
            if document["kind"].is_string() && document["apiVersion"].is_string() {
                resources.push(document);
            } else if definitions::is_export(&document) {
                let missing = || {
                    Failure::new(Status::Usage, "definitions need --cluster NAME, for their RabbitCluster")
                };
                let cluster = options.cluster.as_deref().ok_or_else(missing)?;
                definitions::convert(
                    &document,
                    cluster,
                    options.vhost.as_deref(),
                    &mut taken,
                    &mut conversion,
                )
                .map_err(|why| refused(format!("{place}: {why}")))?;
                has_definitions = true;
            } else {
                return Err(refused(format!(
                    "{place} is neither definitions nor a manifest with apiVersion and kind"
                )));
            }
        }
    }
    if !has_definitions && (options.cluster.is_some() || options.vhost.is_some()) {
        return Err(Failure::new(Status::Usage, "--cluster and --vhost are only for definitions"));
    }
    manifests::convert(resources, &mut conversion).map_err(refused)?;

    conversion.remarks().for_each(|remark| eprintln!("{remark}"));
    let mut text: String = conversion.remarks().map(|remark| format!("# {remark}\n")).collect();
    for manifest in &conversion.manifests {
        let yaml = serde_saphyr::to_string(manifest).map_err(|error| refused(error.to_string()))?;
        text.extend(["---\n", &yaml]);
    }
    let lost = conversion.not_carried.len();
    let failure =
        (options.strict && lost > 0).then(|| refused(format!("not everything was carried ({lost} listed)")));
    let json = json!({ "apiVersion": "v1", "kind": "List", "items": conversion.manifests });
    Ok(Output { text, json, failure })
}
