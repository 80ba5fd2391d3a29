//! TLS on every port, from the broker's flags to the commands that verify it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::harness::{FREE_PORTS, Shell, assert_says, eventually};

const OWN_CA: &str = "--tls-ca halfmoon-data/tls/ca.pem";

/// Writes an authority to `NAME-ca.pem`, and one that it signs for `host` to `NAME.pem` and `NAME.key`.
fn issue(shell: &Shell, name: &str, host: &str) {
    let [authority_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    shell.write(&format!("{name}-ca.pem"), authority.self_signed(&authority_key).unwrap().pem());
    let issuer = Issuer::new(authority, authority_key);
    let signed = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &issuer).unwrap();
    shell.write(&format!("{name}.pem"), signed.pem());
    shell.write(&format!("{name}.key"), key.serialize_pem());
}

#[test]
fn tls_and_plain_text_share_each_port_with_no_set_up() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    shell.ok("send orders plain");
    shell.ok(&format!("send orders secret {OWN_CA}"));
    let read = shell.ok(&format!("consume orders --since 1h -n 2 {OWN_CA}"));
    assert_says(&read, &["plain", "secret"]);
    assert_says(
        &shell.ok(&format!("topic list --api https://{} {OWN_CA}", broker.api)),
        &["orders"],
    );

    issue(&shell, "other", "127.0.0.1");
    for command in ["send orders no", "topic list"] {
        shell.fails(&format!("{command} --tls-ca other-ca.pem"), &["UnknownIssuer", "tls/ca.pem"]);
    }
    shell.export("SSL_CERT_FILE", "halfmoon-data/tls/ca.pem");
    shell.ok(&format!("topic list --api https://{}", broker.api));
    shell.ok("send orders trusted --tls");
}

#[test]
fn the_brokers_own_authority_is_private_and_outlasts_a_restart() {
    let mut shell = Shell::new();
    shell.serve("").process.stop("TERM");
    let key = std::fs::metadata(shell.path("halfmoon-data/tls/ca-key.pem")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    std::fs::copy(shell.path("halfmoon-data/tls/ca.pem"), shell.path("copy.pem")).unwrap();
    let _broker = shell.serve("--listen 127.0.0.2");
    shell.ok("send orders again --tls-ca copy.pem");
}

#[test]
fn where_tls_is_required_plain_text_is_told_so() {
    let mut shell = Shell::new();
    let broker = shell.serve("--tls required");
    assert_says(&broker.welcome, &["https://", "--tls-ca"]);
    shell.fails("send orders plain", &["requires TLS"]);
    shell.fails("topic list", &["requires TLS"]);
    eventually("a warning", || broker.process.log().contains("spoke plain text"));

    let report = shell
        .json(&format!("bench --connections 2 --in-flight 4 --count 200 --size 100000 {OWN_CA}"));
    assert_eq!(report["counted"], 200, "{report}");
}

#[test]
fn a_client_needs_a_certificate_from_the_named_authority() {
    let mut shell = Shell::new();
    ["shop", "rogue"].into_iter().for_each(|name| issue(&shell, name, "a.example"));
    shell.fails(&format!("serve {FREE_PORTS} --tls-client-ca shop-ca.pem"), &["--tls required"]);
    let _broker = shell.serve("--tls required --tls-client-ca shop-ca.pem");
    let showing =
        |name| format!("{OWN_CA} --tls-client-cert {name}.pem --tls-client-key {name}.key");
    for (command, why) in [("send orders hello", "client certificate"), ("topic list", "check")] {
        shell.fails(&format!("{command} {OWN_CA}"), &[why]);
        shell.fails(&format!("{command} {}", showing("rogue")), &[why]);
        shell.ok(&format!("{command} {}", showing("shop")));
    }
}

#[test]
fn new_certificates_take_effect_without_a_restart_and_broken_ones_do_not() {
    let mut shell = Shell::new();
    issue(&shell, "old", "127.0.0.1");
    issue(&shell, "new", "127.0.0.1");
    let broker = shell.serve("--tls-cert old.pem --tls-key old.key");
    shell.ok("send orders first --tls-ca old-ca.pem");
    let mut reader = shell.start("consume orders --since 1h --tls-ca old-ca.pem");
    assert_says(&reader.line(), &["first"]);

    std::fs::rename(shell.path("new.pem"), shell.path("old.pem")).unwrap();
    eventually("a warning", || broker.process.log().contains("keeping the TLS certificates"));
    shell.ok("status --tls-ca old-ca.pem");

    std::fs::rename(shell.path("new.key"), shell.path("old.key")).unwrap();
    eventually("the reload", || shell.run("status --tls-ca new-ca.pem").status.success());
    shell.fails("status --tls-ca old-ca.pem", &["UnknownIssuer"]);
    shell.ok("send orders second --tls-ca new-ca.pem");
    while !reader.line().contains("second") {}
}

#[test]
fn files_as_people_save_them_work_and_wrong_ones_are_named() {
    let mut shell = Shell::new();
    issue(&shell, "mq", "mq.example");
    issue(&shell, "other", "mq.example");
    for (flags, why) in [
        ("--tls-cert mq.pem", "both --tls-cert and --tls-key"),
        ("--tls-cert absent.pem --tls-key mq.key", "cannot read absent.pem"),
        ("--tls-cert mq.key --tls-key mq.key", "mq.key holds no certificate"),
        ("--tls-cert mq.pem --tls-key mq.pem", "mq.pem holds no private key"),
        ("--tls-cert mq.pem --tls-key other.key", "the key of --tls-cert"),
    ] {
        shell.fails(&format!("serve {FREE_PORTS} {flags}"), &[why]);
    }
    let text = |name| std::fs::read_to_string(shell.path(name)).unwrap();
    let both = format!("\u{feff}{}{}", text("mq.pem"), text("mq.key"));
    shell.write("both.pem", both.replace('\n', " \r\n  "));
    let _broker = shell.serve("--tls-cert both.pem --tls-key both.pem");
    shell.fails("status --tls-ca mq-ca.pem", &["not valid for name", "--advertise"]);
}

#[test]
fn rocketmqs_tls_settings_are_applied() {
    let shell = Shell::new();
    let settings = |lines: &str| {
        shell.write("broker.conf", lines);
        let settings = shell.json("config show -c broker.conf")["settings"].take();
        ["tls", "tls-cert", "tls-key", "tls-client-ca"]
            .map(|name| settings[name].to_string())
            .join(" ")
    };
    let files = "tls.server.certPath=a\ntls.server.keyPath=b\ntls.server.trustCertPath=c\n";
    assert_eq!(settings(&format!("{files}tls.server.mode=disabled")), r#""optional" "a" "b" null"#);
    let strict = "tls.server.mode=enforcing\ntls.server.need.client.auth=require\n";
    assert_eq!(settings(&format!("{files}{strict}")), r#""required" "a" "b" "c""#);
    shell.write("broker.conf", strict);
    shell.fails("config show -c broker.conf", &["add tls.server.trustCertPath"]);
}

#[test]
fn a_connection_that_never_shakes_hands_is_closed() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let silent = TcpStream::connect(&broker.server).unwrap();
    let mut stuck = TcpStream::connect(&broker.api).unwrap();
    stuck.write_all(&[0x16, 3, 1]).unwrap();
    for mut socket in [silent, stuck] {
        socket.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}
