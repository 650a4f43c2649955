//! The keys that have a counterpart in Warren, other than those of listeners and TLS.

use super::Origin;
use super::sheet::{Parsed, Sheet, bytes, flag, number, one_of, path, ratio, text};

const CLUSTER_PORT: u16 = 25672;
const DEFAULT_MEMORY_RATIO: f64 = 0.6;

pub fn read(sheet: &mut Sheet<'_>) {
    first_user(sheet);
    limits(sheet);
    alarms(sheet);
    definitions(sheet);
    logging(sheet);
    peers(sheet);
    sheet.carry(&["cluster_name"], "WARREN_CLUSTER_NAME", name);
    sheet.carry(&["default_queue_type"], "WARREN_DEFAULT_QUEUE_TYPE", |value| {
        one_of(&["classic", "quorum", "stream"])(
            value.trim_start_matches("rabbit_").trim_end_matches("_queue"),
        )
    });
    let host = ["stream.advertised_host", "stream.advertised_tls_host"];
    sheet.carry(&host, "WARREN_STREAM_ADVERTISED_HOST", name);
    sheet.carry(&["stream.advertised_port"], "WARREN_STREAM_ADVERTISED_PORT", number(1..=65535));
    sheet.carry(&["stream.advertised_tls_port"], "WARREN_STREAM_ADVERTISED_TLS_PORT", number(1..=65535));
}

fn name(value: &str) -> Parsed<String> {
    match value.len() {
        1..=255 => text(value),
        _ => Err("expected 1 to 255 bytes".to_owned()),
    }
}

fn password(value: &str) -> Parsed<String> {
    match value {
        "" => Err("the password is empty".to_owned()),
        _ if value.starts_with("encrypted:") => Err("Warren cannot decrypt values".to_owned()),
        _ => text(value),
    }
}

/// `left_out_by` is a list of mechanisms that lacks ANONYMOUS.
pub fn anonymous_login(sheet: &mut Sheet<'_>, left_out_by: Option<&Origin>) {
    let (user, pass) = ("anonymous_login_user", "anonymous_login_pass");
    let Some(list) = left_out_by else {
        sheet.carry(&[user], "WARREN_ANONYMOUS_LOGIN_USER", name);
        return sheet.carry(&[pass], "WARREN_ANONYMOUS_LOGIN_PASSWORD", password);
    };
    sheet.set("WARREN_ANONYMOUS_LOGIN_USER", "none", list);
    for key in [user, pass] {
        if let Some((_, origin)) = sheet.take(key, text) {
            sheet.ignore(&origin, "auth_mechanisms does not list ANONYMOUS");
        }
    }
}

fn first_user(sheet: &mut Sheet<'_>) {
    sheet.carry(&["default_vhost"], "WARREN_DEFAULT_VHOST", name);
    sheet.carry(&["default_user"], "WARREN_DEFAULT_USER", name);
    sheet.carry(&["default_pass"], "WARREN_DEFAULT_PASSWORD", password);
    sheet.carry(&["default_permissions.configure"], "WARREN_DEFAULT_CONFIGURE", text);
    sheet.carry(&["default_permissions.write"], "WARREN_DEFAULT_WRITE", text);
    sheet.carry(&["default_permissions.read"], "WARREN_DEFAULT_READ", text);
    if let Some((tags, origin)) = chosen_names(sheet, "default_user_tags.") {
        sheet.set("WARREN_DEFAULT_USER_TAGS", tags, &origin);
    }
    let nobody = sheet.take("loopback_users", one_of(&["none"])).map(|(_, origin)| (String::new(), origin));
    let named = chosen_names(sheet, "loopback_users.");
    if let Some((users, origin)) = sheet.first(nobody.into_iter().chain(named).collect()) {
        sheet.set("WARREN_LOOPBACK_USERS", users, &origin);
    }
}

/// From lines like `PREFIX.NAME = true`, a comma list of the names.
fn chosen_names(sheet: &mut Sheet<'_>, prefix: &str) -> Option<(String, Origin)> {
    let lines = sheet.take_all(prefix, flag);
    let chosen = lines.iter().filter(|(is_chosen, _)| *is_chosen);
    let names: Vec<String> = chosen.map(|(_, it)| it.key[prefix.len()..].replace("\\.", ".")).collect();
    Some((names.join(","), lines.into_iter().next()?.1))
}

fn limits(sheet: &mut Sheet<'_>) {
    sheet.carry(&["heartbeat"], "WARREN_HEARTBEAT_SECONDS", number(0..=65535));
    sheet.carry(&["consumer_timeout"], "WARREN_CONSUMER_TIMEOUT_MILLIS", number(1..=i64::MAX as u64));
    sheet.carry(&["max_message_size"], "WARREN_MAX_MESSAGE_BYTES", number(1..=512 << 20));
    sheet.carry(&["max_channels_per_connection", "channel_max"], "WARREN_CHANNEL_MAX", |value| {
        number(0..=65535)(value).map(|count| if count == 0 { 65535 } else { count })
    });
    match sheet.take("frame_max", bytes(1024)) {
        Some((size @ 8192..=131_072, origin)) => sheet.set("WARREN_FRAME_MAX_BYTES", size, &origin),
        Some((_, origin)) => sheet.ignore(&origin, "it must be from 8192 to 131072, and stays at the latter"),
        None => {}
    }
    let limit = |value: &str| (value != "infinity").then(|| number(2..=u32::MAX.into())(value)).transpose();
    match sheet.take_first(&["max_connections", "connection_max"], limit) {
        Some((Some(count), origin)) => sheet.set("WARREN_MAX_CONNECTIONS", count, &origin),
        Some((None, origin)) => sheet.ignore(&origin, "connections are always limited, by default by memory"),
        None => {}
    }
}

fn alarms(sheet: &mut Sheet<'_>) {
    let size = |sheet: &mut Sheet<'_>, key, variable| {
        sheet.take(key, bytes(1000)).map(|(size, origin)| ((variable, size.to_string()), origin))
    };
    let absolute = size(sheet, "vm_memory_high_watermark.absolute", "WARREN_MEMORY_ALARM_BYTES");
    let share = sheet.take("vm_memory_high_watermark.relative", ratio(1.0));
    let relative = match (sheet.take("total_memory_available_override_value", bytes(1000)), share) {
        (Some((total, origin)), share) => {
            let size = total as f64 * share.map_or(DEFAULT_MEMORY_RATIO, |(share, _)| share);
            Some((("WARREN_MEMORY_ALARM_BYTES", (size as u64).to_string()), origin))
        }
        (None, share) => share.map(|(share, it)| (("WARREN_MEMORY_ALARM_RATIO", share.to_string()), it)),
    };
    let memory = [absolute, relative];
    let absolute = size(sheet, "disk_free_limit.absolute", "WARREN_DISK_ALARM_BYTES");
    let share = sheet.take("disk_free_limit.relative", ratio(1000.0));
    let disk = [absolute, share.map(|(share, it)| (("WARREN_DISK_ALARM_RATIO", share.to_string()), it))];
    for choices in [memory, disk] {
        if let Some(((variable, value), origin)) = sheet.first(choices.into_iter().flatten().collect()) {
            sheet.set(variable, value, &origin);
        }
    }
}

fn definitions(sheet: &mut Sheet<'_>) {
    let keys = ["definitions.local.path", "load_definitions", "management.load_definitions"];
    let paths = keys.iter().filter_map(|key| sheet.take(key, path)).filter(|(it, _)| it != "none").collect();
    if let Some((path, origin)) = sheet.first(paths) {
        sheet.set("WARREN_DEFINITIONS", path, &origin);
    }
    sheet.take("definitions.import_backend", |value| match value {
        "local_filesystem" | "local" | "rabbit_definitions_import_local_filesystem" => Ok(()),
        _ => {
            Err("definitions are read only from files: mount them, and set definitions.local.path".to_owned())
        }
    });
    if let Some((true, origin)) = sheet.take("definitions.skip_if_unchanged", flag) {
        sheet.set("WARREN_DEFINITIONS_SKIP_UNCHANGED", true, &origin);
    }
}

fn logging(sheet: &mut Sheet<'_>) {
    sheet.carry(&["log.console.level", "log.default.level", "log.file.level"], "WARREN_LOG", |value| {
        Ok(match value {
            "debug" => "debug",
            "info" | "notice" => "info",
            "warning" => "warn",
            "error" | "critical" | "alert" | "emergency" => "error",
            "none" => "off",
            _ => return Err("expected one of debug, info, notice, warning, error, critical, none".to_owned()),
        })
    });
    sheet.carry(&["log.console.formatter", "log.file.formatter"], "WARREN_LOG_FORMAT", |value| {
        one_of(&["plaintext", "json"])(value).map(|format| format.trim_start_matches("plain"))
    });
}

fn peers(sheet: &mut Sheet<'_>) {
    let backend = sheet.take("cluster_formation.peer_discovery_backend", text);
    if let Some((_, origin)) = backend.filter(|(name, _)| !name.contains("classic")) {
        sheet.done.discovery =
            Some(origin.remark("Warren finds peers only from a list, or through its operator"));
        return;
    }
    let nodes =
        sheet.take_all("cluster_formation.classic_config.nodes.", |value| match value.split_once('@') {
            Some((_, host)) if !host.is_empty() && !host.contains(',') => {
                Ok(format!("{host}:{CLUSTER_PORT}"))
            }
            _ => Err("expected a node's name, such as rabbit@host".to_owned()),
        });
    let mut addresses: Vec<&str> = nodes.iter().map(|(address, _)| address.as_str()).collect();
    addresses.sort_unstable();
    let Some((_, origin)) = nodes.first() else { return };
    match addresses.windows(2).any(|pair| pair[0] == pair[1]) {
        true => sheet.refuse(origin, "two nodes share a host: list their ports in WARREN_PEERS instead"),
        false => sheet.set("WARREN_PEERS", addresses.join(","), origin),
    }
}
