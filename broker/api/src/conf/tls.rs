//! The keys for certificates, and for the mechanisms of logging in.

use super::settings::anonymous_login;
use super::sheet::{Sheet, flag, one_of, path, text};

/// RabbitMQ has options for each listener, and Warren one certificate for all.
const GROUPS: [&str; 4] = ["ssl_options", "management.ssl", "management.listener.ssl_opts", "prometheus.ssl"];

pub fn read(sheet: &mut Sheet<'_>) {
    for (name, variable) in [("certfile", "WARREN_TLS_CERTIFICATE"), ("keyfile", "WARREN_TLS_KEY")] {
        let mut files: Vec<_> =
            GROUPS.iter().filter_map(|it| sheet.take(&format!("{it}.{name}"), path)).collect();
        files.dedup_by(|(a, _), (b, _)| a == b);
        if let Some((file, origin)) = sheet.first(files) {
            sheet.set(variable, file, &origin);
        }
    }
    for group in GROUPS {
        let versions = sheet.take_all(&format!("{group}.versions."), text);
        let lists = |wanted| versions.iter().any(|(version, _)| version == wanted);
        match versions.first() {
            Some((_, origin)) if !lists("tlsv1.2") => sheet.refuse(origin, "TLS 1.2 cannot be turned off"),
            Some((_, origin)) if versions.len() != 2 || !lists("tlsv1.3") => {
                sheet.ignore(origin, "Warren speaks TLS 1.2 and 1.3")
            }
            _ => {}
        }
    }
    client_certificates(sheet);
    mechanisms(sheet);
}

fn client_certificates(sheet: &mut Sheet<'_>) {
    let verify = sheet.take("ssl_options.verify", one_of(&["verify_peer", "verify_none"]));
    let ca = sheet.take("ssl_options.cacertfile", path);
    let required = sheet.take("ssl_options.fail_if_no_peer_cert", flag);
    match (verify.filter(|(mode, _)| *mode == "verify_peer"), ca) {
        (Some((_, verify)), None) => sheet.refuse(&verify, "it needs a CA for clients' certificates"),
        (Some((_, verify)), Some((file, origin))) => {
            sheet.set("WARREN_TLS_CLIENT_CA", file, &origin);
            // Erlang asks for one unless it is told otherwise.
            if let (true, origin) = required.unwrap_or((true, verify)) {
                sheet.set("WARREN_TLS_REQUIRE_CLIENT_CERTIFICATE", true, &origin);
            }
        }
        (None, ca) => {
            if let Some((_, origin)) = ca {
                sheet.ignore(&origin, "clients are not verified, and the server's chain belongs in certfile");
            }
            if let Some((true, origin)) = required {
                sheet.refuse(&origin, "it needs ssl_options.verify = verify_peer, and a CA");
            }
        }
    }
}

fn mechanisms(sheet: &mut Sheet<'_>) {
    let offered = sheet.take_all("auth_mechanisms.", text);
    let name_from = sheet.take("ssl_cert_login_from", text);
    if let Some((_, origin)) =
        offered.first().filter(|_| offered.iter().all(|(it, _)| !it.ends_with("PLAIN")))
    {
        sheet.refuse(origin, "passwords cannot be turned off: list PLAIN too, and clear users' passwords");
    }
    let lacks_anonymous = offered.iter().all(|(it, _)| it != "ANONYMOUS");
    anonymous_login(sheet, offered.first().filter(|_| lacks_anonymous).map(|(_, origin)| origin));
    let has_ca = sheet.done.settings.iter().any(|it| it.variable == "WARREN_TLS_CLIENT_CA");
    let is_by_common_name = name_from.as_ref().is_some_and(|(from, _)| from == "common_name");
    for (mechanism, origin) in &offered {
        match mechanism.as_str() {
            "PLAIN" | "AMQPLAIN" | "ANONYMOUS" => {}
            "EXTERNAL" if !has_ca => sheet.ignore(origin, "clients are not asked for certificates"),
            "EXTERNAL" if is_by_common_name => sheet.set("WARREN_TLS_CERTIFICATE_LOGIN", true, origin),
            "EXTERNAL" => sheet.refuse(origin, "it needs ssl_cert_login_from = common_name"),
            _ => sheet.ignore(origin, "the mechanisms are PLAIN, AMQPLAIN, ANONYMOUS and EXTERNAL"),
        }
    }
    if let Some((_, origin)) = name_from.filter(|_| offered.iter().all(|(it, _)| it != "EXTERNAL")) {
        sheet.ignore(&origin, "auth_mechanisms does not list EXTERNAL");
    }
}
