//! What the chart repeats from the code, or from its own values.

use serde_json::Value;

use crate::read;

#[test]
fn the_chart_has_the_programs_version() {
    let chart: Value = serde_saphyr::from_str(&read("charts/warren/Chart.yaml")).unwrap();
    // It is also the images' default tag.
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_operator_has_rights_to_every_kind() {
    let rbac = read("charts/warren/templates/rbac.yaml");
    let words: Vec<_> = rbac.split(|c: char| !c.is_ascii_alphabetic() && c != '/').collect();
    for crd in warren_operator_api::crds() {
        let plural = crd.spec.names.plural;
        for resource in [format!("{plural}/status"), plural] {
            assert!(words.contains(&resource.as_str()), "rbac.yaml lacks {resource}");
        }
    }
}

#[test]
fn the_schema_allows_the_values_that_are_described_and_no_others() {
    fn compare(path: &str, values: &Value, schema: &Value) {
        let Some(known) = schema["properties"].as_object() else { return };
        assert_eq!(schema["additionalProperties"], false, "{path} takes unknown values");
        let mut allowed: Vec<_> = known.keys().filter(|name| *name != "global").collect();
        let mut described: Vec<_> = values.as_object().unwrap().keys().collect();
        allowed.sort();
        described.sort();
        assert_eq!(allowed, described, "in {path}");
        described
            .into_iter()
            .for_each(|name| compare(&format!("{path}.{name}"), &values[name], &known[name]));
    }
    let values = serde_saphyr::from_str(&read("charts/warren/values.yaml")).unwrap();
    compare("values", &values, &serde_json::from_str(&read("charts/warren/values.schema.json")).unwrap());
}
