//! The shovels and federation upstreams of an export. Their URIs go into Secrets.

use serde_json::{Value, json};
use warren_api::link_fields::{FEDERATION, FEDERATION_URIS, SHOVEL, SHOVEL_URIS};

use super::Converter;
use super::item::{self, Item};
use crate::convert::rules::{self, Fields};

pub fn link(
    converter: &mut Converter<'_>,
    kind: &'static str,
    vhost: &str,
    name: &str,
    value: &Value,
) -> Result<(), String> {
    let subject = format!("{kind} '{name}' in vhost '{vhost}'");
    let (fields, uri_keys) =
        if kind == "Shovel" { (SHOVEL, SHOVEL_URIS) } else { (FEDERATION, FEDERATION_URIS) };
    let mut given = Item { left: item::table(value).ok_or("'value' must be an object")? };
    for older in ["publish-properties", "add-timestamp-header"] {
        if let Some(value) = given.left.remove(older) {
            given.left.entry(format!("dest-{older}")).or_insert(value);
        }
    }
    let mut uris = Fields::new();
    for (secret_key, key) in uri_keys {
        let list =
            comma_list(&given.take(key)).ok_or_else(|| format!("'{key}' must be a URI or a list of them"))?;
        uris.insert((*secret_key).to_owned(), list.into());
    }
    let mut spec = json!({ "vhost": vhost, "name": name });
    for (field, key) in fields {
        spec[field] = match given.take(key) {
            Value::Number(count) if key.ends_with("delete-after") => count.to_string().into(),
            // A URI without a host does the same.
            Value::String(protocol) if key.ends_with("-protocol") && protocol == "local" => Value::Null,
            list @ Value::Array(_) => item::table(&list).map_or(list, Value::Object),
            other => other,
        };
    }
    if let Some(why) = rules::obstacle(kind, &spec).or_else(|| relies_on_empty_text(&spec)) {
        converter.conversion.lose(&subject, why);
        return Ok(());
    }
    for (field, key) in fields.iter().filter(|(field, _)| spec[field] == 0) {
        converter.conversion.lose(&subject, format!("{key}: to a manifest, {field}: 0 means the default"));
    }
    rules::keep_only(&mut given.left, &[], "", &subject, converter.conversion);
    if uris.values().filter_map(Value::as_str).any(|list| list.contains(":****@")) {
        converter.conversion.lose(&subject, "its password, which the export masks: put it in its Secret");
    }
    rules::remark_on_one_off(&spec, &subject, converter.conversion);

    let resource = converter.name_in(vhost, &[name], "");
    let secret = format!("{resource}-{}", if kind == "Shovel" { "shovel" } else { "upstream" });
    converter.add_secret(&secret, uris.into())?;
    spec["uriSecret"] = json!({ "name": secret });
    converter.add(kind, &resource, spec)
}

/// A comma inside a URI is escaped, as it would end the URI.
fn comma_list(uris: &Value) -> Option<String> {
    let uris = uris.as_array().map_or(std::slice::from_ref(uris), Vec::as_slice);
    let escaped: Option<Vec<_>> = uris.iter().map(|uri| Some(uri.as_str()?.replace(',', "%2C"))).collect();
    escaped.filter(|uris| !uris.is_empty()).map(|uris| uris.join(","))
}

/// Without the field, messages would go elsewhere.
fn relies_on_empty_text(spec: &Value) -> Option<String> {
    let field = ["destExchange", "destExchangeKey"].into_iter().find(|field| spec[field] == "")?;
    Some(format!("a manifest cannot have an empty {field}; to reach one queue, give it destQueue"))
}
