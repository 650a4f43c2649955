//! The CustomResourceDefinitions: what the types derive, and what every kind shares.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
    ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::super_stream::DEFAULT_PARTITIONS;
use crate::{
    Binding, Exchange, Federation, OperatorPolicy, Permission, Policy, Queue, RabbitCluster, Shovel,
    SuperStream, Tenant, TopicPermission, User, Vhost,
};

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        finish(
            RabbitCluster::crd(),
            &[("Replicas", ".spec.replicas"), ("Serving", ".status.readyReplicas")],
            [name_fits_children(), storage_only_grows()],
        ),
        finish(Tenant::crd(), &[("Vhost", ".status.vhost"), ("Namespaces", ".spec.namespaces")], None),
        finish(Vhost::crd(), &[("Vhost", ".spec.name")], None),
        finish(
            User::crd(),
            &[("Username", ".status.username"), ("Secret", ".status.credentials.name")],
            None,
        ),
        finish(Permission::crd(), &[("Vhost", ".spec.vhost"), ("Username", ".status.username")], None),
        finish(
            TopicPermission::crd(),
            &[
                ("Vhost", ".spec.vhost"),
                ("Username", ".status.username"),
                ("Exchange", ".spec.permissions.exchange"),
            ],
            None,
        ),
        finish(
            Exchange::crd(),
            &[("Vhost", ".spec.vhost"), ("Exchange", ".spec.name"), ("Type", ".spec.type")],
            Some(arguments_fixed_while_ready()),
        ),
        finish(
            Queue::crd(),
            &[
                ("Vhost", ".spec.vhost"),
                ("Queue", ".spec.name"),
                ("Type", ".status.type"),
                ("Leader", ".status.leader"),
            ],
            Some(only_classic_becomes_quorum()),
        ),
        finish(
            Binding::crd(),
            &[("Vhost", ".spec.vhost"), ("Source", ".spec.source"), ("Destination", ".spec.destination")],
            None,
        ),
        finish(Policy::crd(), &[("Vhost", ".spec.vhost"), ("Pattern", ".spec.pattern")], None),
        finish(OperatorPolicy::crd(), &[("Vhost", ".spec.vhost"), ("Pattern", ".spec.pattern")], None),
        finish(
            SuperStream::crd(),
            &[("Vhost", ".spec.vhost"), ("Stream", ".spec.name")],
            partitions_only_grow(),
        ),
        finish(
            Shovel::crd(),
            &[("Vhost", ".spec.vhost"), ("Shovel", ".spec.name"), ("State", ".status.state")],
            Some(fixed_once_finished()),
        ),
        finish(
            Federation::crd(),
            &[("Vhost", ".spec.vhost"), ("Upstream", ".spec.name"), ("State", ".status.state")],
            None,
        ),
    ]
}

/// The name becomes a Service's, and with `-server` and a revision hash a label of at most 63 characters.
fn name_fits_children() -> ValidationRule {
    ValidationRule {
        rule: "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$')".to_owned(),
        message: Some(
            "metadata.name must be at most 45 lower-case letters, digits and hyphens, and start with a letter"
                .to_owned(),
        ),
        ..ValidationRule::default()
    }
}

/// Not plainly immutable, so that arguments which the broker refused can be corrected in place.
fn arguments_fixed_while_ready() -> ValidationRule {
    ValidationRule {
        rule: "self.spec.arguments == oldSelf.spec.arguments || !has(oldSelf.status.conditions) \
               || !oldSelf.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')"
            .to_owned(),
        message: Some("cannot change once declared; use a Policy for settings that change".to_owned()),
        field_path: Some(".spec.arguments".to_owned()),
        ..ValidationRule::default()
    }
}

/// An edit would either be ignored or move messages a second time.
fn fixed_once_finished() -> ValidationRule {
    ValidationRule {
        rule: "!has(oldSelf.status.finishedAt) || self.spec == oldSelf.spec".to_owned(),
        message: Some(
            "cannot change once the shovel has finished; to run it again, delete it and apply it again"
                .to_owned(),
        ),
        field_path: Some(".spec".to_owned()),
        ..ValidationRule::default()
    }
}

/// Judged by the type in the broker, so that a type which never took effect can be corrected or taken back.
fn only_classic_becomes_quorum() -> ValidationRule {
    ValidationRule {
        rule: "!has(self.spec.type) || !has(oldSelf.status.type) || self.spec.type == oldSelf.status.type \
               || (has(oldSelf.spec.type) && self.spec.type == oldSelf.spec.type) \
               || (oldSelf.status.type == 'classic' && self.spec.type == 'quorum')"
            .to_owned(),
        message: Some(
            "can change only from classic to quorum, as nothing else keeps the queue's messages and guarantees; \
             add a new Queue, move the Bindings to it, and delete this one once it is drained"
                .to_owned(),
        ),
        field_path: Some(".spec.type".to_owned()),
        ..ValidationRule::default()
    }
}

/// Lifted while the resource is Stalled, so that a change which was refused later on can be taken back.
fn unless_stalled(field: &str, rule: &str, message: &str) -> ValidationRule {
    ValidationRule {
        rule: format!(
            "({rule}) || (has(oldSelf.status.conditions) \
             && oldSelf.status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True'))"
        ),
        message: Some(message.to_owned()),
        field_path: Some(format!(".spec.{field}")),
        ..ValidationRule::default()
    }
}

fn storage_only_grows() -> ValidationRule {
    unless_stalled(
        "persistence.storage",
        "!quantity(string(self.spec.persistence.storage))\
         .isLessThan(quantity(string(oldSelf.spec.persistence.storage)))",
        "cannot shrink: Kubernetes only expands volumes",
    )
}

/// When these are lifted, the broker still refuses to drop or move a partition that exists.
fn partitions_only_grow() -> [ValidationRule; 2] {
    let count =
        |of: &str| format!("(has({of}.spec.partitions) ? {of}.spec.partitions : {DEFAULT_PARTITIONS})");
    let keys = |of: &str| format!("({of}.spec.routingKeys.join(',') + ',')");
    [
        unless_stalled(
            "partitions",
            &format!("has(self.spec.routingKeys) || {} >= {}", count("self"), count("oldSelf")),
            "cannot shrink: the messages of the removed partitions would be lost",
        ),
        unless_stalled(
            "routingKeys",
            &format!(
                "has(self.spec.routingKeys) == has(oldSelf.spec.routingKeys) \
                 && (!has(self.spec.routingKeys) || {}.startsWith({}))",
                keys("self"),
                keys("oldSelf")
            ),
            "cannot shrink, be reordered or replace numbered partitions, as that would lose or misplace \
             messages: add keys at the end",
        ),
    ]
}

fn finish(
    mut crd: CustomResourceDefinition,
    own_columns: &[(&str, &str)],
    rules: impl IntoIterator<Item = ValidationRule>,
) -> CustomResourceDefinition {
    let rules = Some(Vec::from_iter(rules)).filter(|rules| !rules.is_empty());
    crd.spec.names.categories = Some(vec!["warren".to_owned()]);
    for version in &mut crd.spec.versions {
        version.additional_printer_columns = Some(columns(own_columns));
        let Some(root) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) else {
            continue;
        };
        root.x_kubernetes_validations = rules.clone();
        if let Some(status) = root.properties.get_or_insert_default().get_mut("status") {
            // Without any status, kstatus takes a new resource to be done.
            status.default = Some(JSON(json!({ "observedGeneration": -1 })));
        }
        visit(root, &tidy);
        if let Some(spec) = root.properties.get_or_insert_default().get_mut("spec") {
            visit(spec, &bound_integer);
        }
    }
    crd
}

fn columns(own: &[(&str, &str)]) -> Vec<CustomResourceColumnDefinition> {
    let column = |name: &str, kind: &str, json_path: String, priority| CustomResourceColumnDefinition {
        name: name.to_owned(),
        type_: kind.to_owned(),
        json_path,
        priority,
        ..CustomResourceColumnDefinition::default()
    };
    let ready = |field: &str| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let shared = [
        column("Ready", "string", ready("status"), None),
        column("Reason", "string", ready("reason"), None),
        column("Age", "date", ".metadata.creationTimestamp".to_owned(), None),
        column("Message", "string", ready("message"), Some(1)),
    ];
    own.iter().map(|(name, path)| column(name, "string", (*path).to_owned(), None)).chain(shared).collect()
}

/// Unwraps doc comments, and makes the API server drop nulls: CEL's `has` would count one as set.
fn tidy(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if let Some(description) = &mut schema.description {
        *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    }
}

/// The API server does not enforce integer formats, and would accept what the operator cannot parse.
fn bound_integer(schema: &mut JSONSchemaProps) {
    let limit = match schema.format.as_deref() {
        Some("int32") => f64::from(i32::MAX),
        Some("int64") => 1e15,
        _ => return,
    };
    schema.minimum.get_or_insert(-limit);
    schema.maximum.get_or_insert(limit);
}

fn visit(schema: &mut JSONSchemaProps, change: &impl Fn(&mut JSONSchemaProps)) {
    change(schema);
    for field in schema.properties.iter_mut().flat_map(|properties| properties.values_mut()) {
        visit(field, change);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        visit(items, change);
    }
}
