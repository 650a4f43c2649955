//! The manifests in `examples/` use only fields that the CRDs have.

use serde_json::Value;

use crate::{crds, reference, repository};

fn check(path: &str, value: &Value, schema: &Value) {
    if let Some(allowed) = schema["enum"].as_array() {
        assert!(allowed.contains(value), "{path} cannot be {value}");
    }
    let Some(known) = schema["properties"].as_object() else { return };
    for required in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(required.as_str().unwrap()).is_some(), "{path} lacks {required}");
    }
    for (name, field) in value.as_object().unwrap() {
        let path = format!("{path}.{name}");
        check(&path, field, known.get(name).unwrap_or_else(|| panic!("there is no {path}")));
    }
}

#[test]
fn the_examples_fit_the_schemas() {
    let (crds, mut checked) = (crds(), 0);
    for entry in std::fs::read_dir(repository().join("examples")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "yaml") {
            continue;
        }
        for text in std::fs::read_to_string(&path).unwrap().split("\n---\n") {
            let manifest: Value = serde_saphyr::from_str(text).unwrap();
            let place = format!("{}: {} spec", path.display(), manifest["kind"]);
            let crd = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == manifest["kind"]).expect(&place);
            check(&place, &manifest["spec"], &reference::root(crd)["properties"]["spec"]);
            checked += 1;
        }
    }
    assert!(checked > 0);
}
