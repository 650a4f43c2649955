use super::*;

fn translated(text: &str) -> Result<Translation, String> {
    let variable = |name: &str| if name == "N" { Ok("7".to_owned()) } else { Err(format!("no {name}")) };
    Ok(translate(parse(text, "file")?, &Surroundings { host: "0.0.0.0", variable: &variable }))
}

/// `;` parts lines. What is expected lists settings, then ignored keys after `?`, then refused ones after `!`.
#[track_caller]
fn check(text: &str, expected: &str) {
    let done = translated(&text.replace(';', "\n")).unwrap();
    let settings = done.settings.iter().map(|it| format!("{}={}", &it.variable["WARREN_".len()..], it.value));
    let ignored = done.ignored.iter().chain(&done.discovery).map(|it| format!("?{}", it.origin.key));
    let refused = done.refused.iter().map(|it| format!("!{}", it.origin.key));
    assert_eq!(settings.chain(ignored).chain(refused).collect::<Vec<_>>().join(" "), expected);
}

#[test]
fn values_are_read_as_rabbitmq_reads_them() {
    check("\u{feff}# a\r; \tdefault_pass=a b#c\r", "DEFAULT_PASSWORD=a b");
    check("default_pass = 'a#b' # c", "DEFAULT_PASSWORD=a#b");
    check("default_pass = \"a=b\"", "DEFAULT_PASSWORD=\"a=b\"");
    check("heartbeat = 1;heartbeat = 1$(N)", "HEARTBEAT_SECONDS=17");
    check("heartbeat = $(M);mqtt.vhost = $(M)", "?mqtt.vhost !heartbeat");
    check("default_permissions.read = ^a$;default_permissions.write = ''", "DEFAULT_WRITE= DEFAULT_READ=^a$");
    check(
        "frame_max = 16KB;disk_free_limit.absolute = 2GB",
        "FRAME_MAX_BYTES=16384 DISK_ALARM_BYTES=2000000000",
    );
    check("vm_memory_high_watermark.absolute = 1Gi", "MEMORY_ALARM_BYTES=1073741824");
    for size in ["1.5GB", "99999999PB", "GB", "1é"] {
        check(&format!("disk_free_limit.absolute = {size}"), "!disk_free_limit.absolute");
    }
}

#[test]
fn a_bad_line_is_placed_and_never_quoted() {
    for line in
        ["hunter2", "default_pass hunter2 = 1", "a = 'hunter2' b", "a =", "[{hunter2}].", "include hunter2"]
    {
        let error = translated(&format!("\n{line}")).err().unwrap();
        assert!(error.starts_with("file, line 2: ") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn keys_that_depend_on_each_other() {
    check("loopback_users.guest = false", "LOOPBACK_USERS=");
    check("loopback_users.a\\.b = true;loopback_users.c = true", "LOOPBACK_USERS=a.b,c");
    check(
        "disk_free_limit.relative = 1.5;disk_free_limit.absolute = 5",
        "DISK_ALARM_BYTES=5 ?disk_free_limit.relative",
    );
    check(
        "total_memory_available_override_value = 1GB;vm_memory_high_watermark.relative = 0.5",
        "MEMORY_ALARM_BYTES=500000000",
    );
    check("listeners.tcp.a = ::1:5;listeners.tcp.b = 6", "AMQP_LISTEN=[::1]:5 ?listeners.tcp.b");
    check("listeners.tcp = none;listeners.ssl.a = 5", "AMQP_TLS_LISTEN=0.0.0.0:5 AMQP_TLS_ONLY=true");
    check("management.ssl.port = 443", "HTTP_LISTEN=127.0.0.1:15672 HTTP_TLS_LISTEN=0.0.0.0:443");
    let nodes = "cluster_formation.classic_config.nodes";
    check(&format!("{nodes}.1 = r@a;{nodes}.2 = r@b"), "PEERS=a:25672,b:25672");
    check(&format!("{nodes}.1 = r@a;{nodes}.2 = s@a"), &format!("!{nodes}.1"));
}

#[test]
fn what_guards_the_broker_is_carried_or_refused() {
    let verified = "ssl_options.verify = verify_peer;ssl_options.cacertfile = ca";
    check(verified, "TLS_CLIENT_CA=ca TLS_REQUIRE_CLIENT_CERTIFICATE=true");
    let optional = format!("{verified};ssl_options.fail_if_no_peer_cert = false");
    let external = format!("{optional};auth_mechanisms.1 = PLAIN;auth_mechanisms.2 = EXTERNAL");
    check(&external, "TLS_CLIENT_CA=ca ANONYMOUS_LOGIN_USER=none !auth_mechanisms.2");
    check(
        &format!("{external};ssl_cert_login_from = common_name"),
        "TLS_CLIENT_CA=ca ANONYMOUS_LOGIN_USER=none TLS_CERTIFICATE_LOGIN=true",
    );
    check("auth_backends.1 = internal;proxy_protocol = false;log.console = true", "");
    for line in [
        "auth_backends.1.authn = ldap",
        "credential_validator.min_length = 30",
        "ssl_options.versions.1 = tlsv1.3",
        "ssl_options.crl_check = peer",
        "ssl_options.fail_if_no_peer_cert = true",
        "management.ssl.verify = verify_peer",
        "prometheus.authentication.enabled = true",
        "default_pass = encrypted:abc",
    ] {
        check(line, &format!("!{}", line.split(' ').next().unwrap()));
    }
}

#[test]
fn anonymous_logins_end_with_a_list_of_mechanisms_that_lacks_them() {
    let (user, plain) = ("anonymous_login_user = app", "auth_mechanisms.1 = PLAIN");
    check(user, "ANONYMOUS_LOGIN_USER=app");
    check(&format!("{user};{plain};auth_mechanisms.2 = ANONYMOUS"), "ANONYMOUS_LOGIN_USER=app");
    check(&format!("{user};{plain}"), "ANONYMOUS_LOGIN_USER=none ?anonymous_login_user");
}
