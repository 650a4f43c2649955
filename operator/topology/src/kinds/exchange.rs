use serde_json::{Value, json};
use warren_api::management::ExchangeSettings;
use warren_operator_api::{Exchange, NoDetails};
use warren_operator_common::status::Report;

use super::unapplied_argument;
use crate::Halt;
use crate::kind::{Declaration, Field, Kind, Target};
use crate::session::Session;

impl Kind for Exchange {
    async fn resolve(&self, _: &Session<'_>) -> Result<Declaration<NoDetails>, Halt> {
        let spec = &self.spec;
        let settings = ExchangeSettings {
            kind: spec.kind.clone(),
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            arguments: spec.arguments.clone(),
        };
        Ok(Declaration {
            target: Target::exchange(&spec.vhost, &spec.name),
            needs: vec![Target::vhost(&spec.vhost)],
            body: json!(settings),
            details: NoDetails {},
        })
    }

    fn fields(&self) -> Vec<Field> {
        let others = [
            ("type", "type"),
            ("durable", "durable"),
            ("auto_delete", "autoDelete"),
            ("internal", "internal"),
            ("name", "name"),
        ];
        Field::map("arguments", &self.spec.arguments, &others)
    }

    fn inspect(&self, existing: &Value, _: &mut NoDetails) -> Option<Report> {
        unapplied_argument(&self.spec.arguments, existing)
    }
}
