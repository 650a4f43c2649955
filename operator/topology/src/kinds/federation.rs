use serde_json::Value;
use warren_api::client::{self, Client, Path};
use warren_api::link_fields::{FEDERATION as FIELDS, FEDERATION_URIS};
use warren_operator_api::{Federation, FederationDetails, FederationLink, FederationSpec};
use warren_operator_common::status::Report;

use super::link;
use crate::Halt;
use crate::kind::{Declaration, Existing, Field, Kind, Removal, Target};
use crate::link_states::{self, Link, State, UPSTREAM};
use crate::session::Session;

const MAX_LINKS_SHOWN: usize = 20;

impl Kind for Federation {
    async fn resolve(&self, session: &Session<'_>) -> Result<Declaration<FederationDetails>, Halt> {
        let spec = &self.spec;
        link::check_retention(session, spec.deletion_policy)?;
        Ok(Declaration {
            target: target(spec),
            needs: vec![Target::vhost(&spec.vhost)],
            body: link::body(session, link::settings(spec, FIELDS), &spec.uri_secret, FEDERATION_URIS)
                .await?,
            details: FederationDetails::default(),
        })
    }

    fn fields(&self) -> Vec<Field> {
        link::fields(FIELDS, FEDERATION_URIS)
    }

    async fn observe(&self, broker: &Client, path: &Path) -> Result<Option<Existing>, client::Error> {
        link_states::observe(broker, path).await
    }

    /// Only the broker can compare passwords. It changes nothing when given the same value.
    fn is_current(&self, _: &Value, _: &Value) -> bool {
        false
    }

    fn inspect(&self, existing: &Value, details: &mut FederationDetails) -> Option<Report> {
        let earlier = self.status.as_ref().filter(|it| it.observed_generation == self.metadata.generation);
        let steady = |link: Link| {
            let mut shown = earlier.into_iter().flat_map(|status| &status.details.links);
            let same = shown.find(|it| it.kind == link.kind && it.name == link.name);
            link.still_failing(same.and_then(|it| it.error.as_ref()))
        };
        let mut links: Vec<_> = link_states::observed(existing)?.into_iter().map(steady).collect();
        links.sort();
        details.state = Some(links.first().map_or("unused", |worst| worst.state.as_str()).to_owned());
        details.links = links.iter().take(MAX_LINKS_SHOWN).cloned().map(shown).collect();

        let description = target(&self.spec).description;
        let Some(worst) = links.first() else {
            return Some(Report::ready(
                "Declared",
                format!("{description} is declared, and feeds nothing yet"),
            ));
        };
        let subject = format!("the link of {} '{}' to {description}", worst.kind, worst.name);
        Some(match (worst.state, &worst.error) {
            (_, Some(error)) => Report::reconciling("LinkDown", format!("{subject}: {error}")),
            (State::Starting, _) => Report::reconciling("LinkStarting", format!("{subject} is connecting")),
            _ => Report::ready("Running", format!("every link to {description} is running")),
        })
    }

    async fn wind_down(&self, session: &Session<'_>) -> Result<(), Halt> {
        link::delete_unless_retainable(session, self.spec.deletion_policy, &target(&self.spec).path).await
    }

    /// Known without the Secret, which may be deleted first.
    fn last_declared(&self) -> Option<Path> {
        Some(target(&self.spec).path)
    }

    fn removal(&self) -> Removal {
        link::removal(self.spec.deletion_policy)
    }
}

fn target(spec: &FederationSpec) -> Target {
    Target {
        path: link_states::parameter(UPSTREAM, &spec.vhost, &spec.name),
        description: format!("upstream '{}' in vhost '{}'", spec.name, spec.vhost),
    }
}

fn shown(Link { state, kind, name, error, .. }: Link) -> FederationLink {
    FederationLink { kind, name, state: state.as_str().to_owned(), error }
}
