use warren_protocol::amqp10::{Properties, Section, encoded};

use super::*;

fn selects(add: impl FnOnce(&mut Selector) -> Result<(), String>) -> Result<bool, String> {
    let message = encoded(|out| {
        Properties {
            subject: Value::text("order.paid"),
            creation_time: Value::Timestamp(900),
            ..Default::default()
        }
        .encode(out);
        out.describe(Section::ApplicationProperties.code()).map(|map| {
            map.entry(Value::text("region"), Value::text("l'été_50%"));
            map.entry(Value::text("total"), Value::Ushort(7));
            map.entry(Value::text("rate"), Value::Double(0.5));
            map.entry(Value::text("is urgent"), Value::Bool(true));
            map.entry(Value::text("key"), Value::Binary(&[0x0e, 0xff]));
        });
    });
    let mut selector = Selector::default();
    add(&mut selector).map(|()| selector.matches(&Sections::decode(&message).unwrap(), 1000))
}

fn sql(text: &str) -> Result<bool, String> {
    selects(|selector| selector.add_sql(Value::text(text)))
}

#[test]
fn sql_selects_only_what_is_true() {
    for text in [
        "total = 7.0 AND rate < 1 AND a.total % 4 = 3 AND total / 2 = 3.5",
        "1 + 2 * -total = -13 AND rate = 5.0E-1",
        "[is urgent] AND h.priority = 4 AND key = 0x0EFF",
        "p.subject IN ('x', \"order.paid\") AND properties.creation_time > UTC() - 200",
        "region LIKE 'l''_t%!%' ESCAPE '!' AND region LIKE '%%5%' AND region NOT LIKE '%5'",
        "missing IS NULL AND total IS NOT NULL AND total <> 'seven'",
        "missing = 1 OR TRUE",
        "NOT (missing = 1 AND FALSE)",
        "TRUE OR TRUE AND FALSE",
    ] {
        assert_eq!(sql(text), Ok(true), "{text}");
    }
    for text in
        ["missing = 1", "NOT missing = 1", "missing NOT IN (1)", "total", "total / 0 > 0", "total > 'a'"]
    {
        assert_eq!(sql(text), Ok(false), "{text}");
    }
}

#[test]
fn malformed_sql_is_refused() {
    let (deep, long) =
        (format!("{}1{}", "(".repeat(101), ")".repeat(101)), format!("'{}'", "a".repeat(5000)));
    for text in
        ["", "a =", "a = 'b", "(a", "a b", "a and b", "p.nothing = 1", "a NOT 1", "0x1", "é", &deep, &long]
    {
        assert!(sql(text).is_err(), "{text}");
    }
}

#[test]
fn property_filters_take_prefixes_suffixes_and_numbers_of_any_width() {
    let check = |add: fn(&mut Selector, Value<'_>) -> Result<(), String>, key, value| {
        let filter = encoded(|out| out.map(|map| map.entry(Value::symbol(key), value)));
        selects(|selector| add(selector, Value::from_encoded(&filter))).ok()
    };
    for (wanted, expected) in
        [("&p:order", Some(true)), ("&s:paid", Some(true)), ("order", Some(false)), ("&x", None)]
    {
        assert_eq!(check(Selector::add_properties, "subject", Value::text(wanted)), expected, "{wanted}");
    }
    assert_eq!(check(Selector::add_properties, "colour", Value::Null), None);
    assert_eq!(check(Selector::add_application_properties, "total", Value::Long(7)), Some(true));
    assert_eq!(check(Selector::add_application_properties, "missing", Value::Null), Some(false));
}
