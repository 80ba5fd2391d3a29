//! `halfmoon user` and `halfmoon context`, and the other commands on a broker that has users.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{FREE_PORTS, Shell, assert_says};

const PLAIN_ACL: &str = include_str!("plain_acl.yml");

/// Has the shell's later commands sign in.
fn become_user(shell: &mut Shell, user: &str, secret: &str) {
    shell.export("HALFMOON_USER", user);
    shell.export("HALFMOON_SECRET", secret.trim());
}

fn files_under(dir: &Path) -> Vec<fs::DirEntry> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries
        .flat_map(|it| if it.path().is_dir() { files_under(&it.path()) } else { vec![it] })
        .collect()
}

/// Each grant, as in `shop publish topic orders`.
fn grants(shell: &Shell, flags: &str) -> Vec<String> {
    let table = shell.ok(&format!("user list {flags}"));
    table.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn the_command_in_a_refusal_to_start_works_as_printed() {
    for flags in ["--listen 0.0.0.0", "--require-users", "-c broker.conf"] {
        let mut shell = Shell::new();
        shell.write("broker.conf", "aclEnable=true\nauthenticationEnabled=false # unused\n");
        let serve = format!("serve {FREE_PORTS} --data-dir \"Bob's $data\" {flags}");
        let refusal = shell.fails(&serve, &["users"]);
        let help = refusal.split_once("help:").unwrap().1;
        let command = help.split('`').nth(1).unwrap();
        let added = shell.bash(&format!("cd / && {command}")).output().unwrap();
        assert!(added.status.success(), "{command}: {added:?}");

        let _broker = shell.serve("--data-dir \"Bob's $data\" --require-users");
        shell.fails("topic list", &["has users", "halfmoon context add"]);
        become_user(&mut shell, "admin", std::str::from_utf8(&added.stdout).unwrap());
        assert_eq!(shell.json("audit")[0]["via"], "data_dir");
    }
}

#[test]
fn a_user_can_do_what_it_was_granted_until_that_is_revoked_and_no_secret_shows() {
    let mut shell = Shell::new();
    fs::create_dir(shell.path("data")).unwrap();
    let mut broker = shell.serve("--data-dir data --log trace");
    shell.fails("user add shop", &["--admin"]);
    let root = shell.ok("user add root --admin");
    shell.fails("send orders hello", &["has users"]);
    become_user(&mut shell, "root", &root);
    let shop = shell.ok("user add shop");
    shell.ok("user grant shop publish --topic 'ord*' --why launch");
    shell.fails("user grant shop publish --group shipping", &["nobody publishes to a group"]);
    shell.fails("user grant shop publish --topic 'o*s'", &["names no topic"]);
    shell.fails("user grant shop publish", &["--everything"]);
    shell.fails("user add shop", &["already"]);
    assert_eq!(grants(&shell, ""), ["root administer everything", "shop publish topic ord*"]);

    become_user(&mut shell, "shop", &shop);
    shell.ok("send orders hello");
    shell.fails("user list", &["lacks a permission"]);
    let refusal = shell.fails("send refunds hello", &["user grant shop publish --topic refunds"]);
    become_user(&mut shell, "root", &root);
    assert!(shell.bash(refusal.split('`').nth(1).unwrap()).output().unwrap().status.success());
    shell.ok("user grant shop subscribe --topic orders");
    shell.fails("user revoke shop publish --topic orders", &["has no grant"]);
    shell.ok("user revoke shop publish --topic 'ord*'");

    become_user(&mut shell, "shop", &shop);
    shell.ok("send refunds hello");
    shell.fails("send orders again", &["lacks a permission"]);
    assert_says(&shell.ok("consume orders --since 1h --limit 1"), &["hello"]);
    shell.fails("consume orders --group shipping --limit 1", &["subscribe --group shipping"]);
    become_user(&mut shell, "shop", "not the secret");
    shell.fails("send refunds hello", &["the secret is wrong"]);

    become_user(&mut shell, "root", &root);
    shell.ok("user remove shop --yes");
    shell.ok("bench --count 20 --connections 1");
    let audit = shell.ok("audit --all");
    assert_says(&audit, &["add user", "publish on topic ord*", "launch", "revoke", "remove user"]);
    let answers = audit + &shell.ok("user list --json") + &shell.ok("status --json");
    broker.process.stop("TERM");
    for secret in [&root, &shop] {
        assert!(!answers.contains(secret.trim()) && !broker.process.log().contains(secret.trim()));
    }
    for file in files_under(&shell.path("data")).iter().filter(|it| it.file_name() != "ca.pem") {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[test]
fn the_last_administrator_goes_only_last_and_only_while_the_broker_is_stopped() {
    let mut shell = Shell::new();
    let mut broker = shell.serve("--data-dir data");
    let root = shell.ok("user add root --admin");
    become_user(&mut shell, "root", &root);
    shell.fails("user remove root --yes", &["nobody who can manage users"]);
    shell.fails("user revoke root administer --everything", &["nobody who can manage users"]);
    shell.ok("user add shop");
    shell.fails("user list --data-dir data", &["a broker is running", "leave out --data-dir"]);

    broker.process.stop("KILL");
    shell.fails("user list --data-dir dtaa", &["no directory"]);
    shell.fails("user remove root --yes --data-dir data", &["nobody who can manage users"]);
    shell.ok("user remove shop --yes --data-dir data");
    shell.ok("user remove root --yes --data-dir data");
    shell
        .fails(&format!("serve {FREE_PORTS} --data-dir data --listen 0.0.0.0"), &["without users"]);
    let _broker = shell.serve("--data-dir data");
    become_user(&mut shell, "", "");
    shell.ok("send orders hello");
}

#[test]
fn a_context_brings_its_secret_to_its_own_broker_only() {
    let (mut operator, mut elsewhere, mut shell) = (Shell::new(), Shell::new(), Shell::new());
    let (broker, other) = (operator.serve("--data-dir data"), elsewhere.serve(""));
    // As a file that Notepad saved.
    let secret = "\u{feff}a secret of my own\r\n".as_bytes();
    for it in [&operator, &elsewhere] {
        assert!(it.run_with_input("user add root --admin --ask-secret", secret).status.success());
    }
    shell.export("HOME", &shell.path("").to_string_lossy());
    let authority = operator.path("data/tls/ca.pem");
    let add = format!(
        "context add prod --user root --api {} --server {} --tls-ca {}",
        broker.api,
        broker.server,
        authority.display()
    );
    shell.fails(&add, &["no secret"]);
    assert!(shell.run_with_input(&add, b"a secret of my own").status.success());
    shell.ok("send orders hello");
    assert_says(&shell.ok("topic list"), &["orders"]);
    shell.fails(&format!("topic list --api {}", other.api), &["the request is from none"]);
    shell.fails(&format!("topic list --context prod --api {}", other.api), &["leave one out"]);

    shell.ok(&format!("context add other --api {}", other.api));
    shell.ok("context use other");
    shell.fails("topic list", &["the request is from none"]);
    shell.ok("topic list --context prod");
    shell.fails("topic list --context prdo", &["no context prdo"]);
    let listed = shell.json("context list");
    assert_eq!((&listed[0]["current"], &listed[1]["user"]), (&json!(true), &json!("root")));
    assert!(!(listed.to_string() + &shell.ok("context list")).contains("my own"));
    let file = shell.path(".config/halfmoon/contexts.json");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    shell.ok("context remove prod");
    assert!(!fs::read_to_string(file).unwrap().contains("my own"));
}

#[test]
fn a_migration_signs_in_to_the_old_broker_with_credentials_of_its_own() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let root = shell.ok("user add root --admin");
    become_user(&mut shell, "root", &root);
    let status = format!("migrate status --from {0} --to {0}", broker.server);
    shell.fails(&status, &["the request is from none"]);
    shell.export("HALFMOON_FROM_USER", "root");
    shell.fails(&status, &["HALFMOON_FROM_SECRET"]);
    shell.export("HALFMOON_FROM_SECRET", &root);
    // It can tell only once it has been let in.
    shell.fails(&status, &["is Halfmoon"]);
}

#[test]
fn an_import_gives_no_more_than_rocketmq_did_and_says_what_it_left_out() {
    let mut shell = Shell::new();
    shell.write("plain_acl.yml", PLAIN_ACL);
    let _broker = shell.serve("");
    assert_says(&shell.ok("user import plain_acl.yml --dry-run"), &["Would add 3 users"]);
    assert_eq!(shell.json("user list"), json!([]));
    let report = shell.ok("user import plain_acl.yml");
    assert_says(
        &report,
        &[
            "clients at 10.10.103.* need a user",
            "checkout: its secret is short",
            "analytics: it does not get subscribe on topic *, since a grant cannot leave out salaries",
            "analytics: sub counts as DENY",
            "clients at 192.168.1.* need the secret",
            "checkout: left out, because there is a user of that name already",
        ],
    );
    assert!(!report.contains("01234567") && !report.contains("long"), "{report}");

    become_user(&mut shell, "checkout", "01234567");
    shell.ok("send orders hello");
    become_user(&mut shell, "operations", "a-secret-that-is-long-enough");
    assert_eq!(
        grants(&shell, ""),
        [
            "analytics subscribe topic orders",
            "analytics subscribe group reports",
            "checkout publish topic orders",
            "checkout subscribe topic orders",
            "checkout subscribe topic refunds",
            "checkout subscribe group *",
            "operations administer everything",
        ]
    );
    assert_says(&shell.ok("user import plain_acl.yml"), &["Added 0 users"]);
}

#[test]
fn a_plain_acl_is_read_as_editors_save_it_and_a_broken_one_shows_no_secret() {
    let shell = Shell::new();
    let import = |bytes: &[u8]| -> Value {
        shell.write("acl.yml", bytes);
        shell.json("user import acl.yml --dry-run --data-dir data")
    };
    let utf16 = ["\u{feff}", PLAIN_ACL].concat();
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", PLAIN_ACL.replace('\n', " \r\n"));
    for saved in [&utf16[..], windows.as_bytes()] {
        assert_eq!(import(saved), import(PLAIN_ACL.as_bytes()));
    }
    for broken in ["accounts:\n  - secretKey:hunter22\n", "accounts:\n\t- secretKey: hunter22\n"] {
        shell.write("acl.yml", broken);
        let complaint = shell.fails("user import acl.yml --data-dir data", &["acl.yml:2"]);
        assert!(!complaint.contains("hunter22"), "{complaint}");
    }
}
