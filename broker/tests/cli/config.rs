//! Settings from flags, the environment and both kinds of file.

use serde_json::{Value, json};

use crate::harness::{Shell, assert_says};

const BROKER_CONF: &str = "\
# 所属集群名字
brokerClusterName = Shop
brokerName: broker-b
brokerId=0
brokerRole=ASYNC_MASTER
aclEnable=false
! the address that clients see
brokerIP1 10.0.0.5
listenPort=20000
listenPort=20911
namesrvAddr=ns1:9876;10.0.0.9:9877;
storePathRootDir=/srv/数据
autoCreateTopicEnable=false
transactionTimeOut=2500
transactionCheckInterval=60000
transactionCheckMax=5
messageDelayLevel=1s 30s \\
    2m 1h
mapedFileSizeCommitLog=1073741824
initAuthenticationUser={\"username\":\"root\",\"password\":\"hunter2\"}
";

const TOML: &str = r#"
cluster-name = "Shop"
broker-name = "broker-b"
advertise = "10.0.0.5"
broker-port = 20911
name-servers = ["ns1", "10.0.0.9:9877"]
data-dir = "/srv/数据"
auto-create-topics = false
first-check = "2.5s"
check_interval = "1m"
max-checks = 5
delay-levels = ["1s", "30s", "2m", "1h"]
"#;

fn shop_settings() -> Value {
    json!({
        "data-dir": "/srv/数据", "listen": "127.0.0.1", "allow-anonymous": false,
        "require-users": false,
        "namesrv-port": 9876, "broker-port": 20911, "http-port": 9877, "advertise": "10.0.0.5",
        "broker-name": "broker-b", "cluster-name": "Shop", "name-servers": "ns1:9876,10.0.0.9:9877",
        "auto-create-topics": false, "first-check": "2s500ms", "check-interval": "1m",
        "grpc-port": 8081, "max-checks": 5, "delay-levels": "1s 30s 2m 1h",
    })
}

#[track_caller]
fn assert_is_shop(shown: &Value) {
    for (name, value) in shop_settings().as_object().unwrap() {
        assert_eq!(&shown["settings"][name], value, "{name}");
    }
}

#[test]
fn both_kinds_of_file_give_the_same_settings_however_they_were_saved() {
    let shell = Shell::new();
    for (name, text) in [("broker.conf", BROKER_CONF), ("halfmoon.toml", TOML)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let gbk_comment = [b"# \xbc\xaf\xc8\xba\n", text.as_bytes()].concat();
        let untidy = text.replace("false\n", "false  \n").replace("brokerName", "  BROKERNAME");
        let untidy = untidy.replace("= Shop", "= \"Shop\"").replace("Id=0", "Id='0'");
        for bytes in [text.into(), windows.into_bytes(), utf16, gbk_comment, untidy.into_bytes()] {
            shell.write(name, bytes);
            assert_is_shop(&shell.json(&format!("config show -c {name}")));
        }
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let mut shell = Shell::new();
    shell.write("h.toml", "max-checks = 1\nfirst-check = '1s'\nbroker-name = 'file'");
    shell.export("HALFMOON_MAX_CHECKS", "2");
    shell.export("HALFMOON_FIRST_CHECK", "2s");
    shell.export("HALFMOON_BROKER_NAME", "");
    let shown = shell.json("config show -c h.toml --max-checks 3");
    let of = |name| (shown["settings"][name].clone(), shown["origins"][name].as_str().unwrap());
    assert_eq!(of("max-checks"), (json!(3), "--max-checks"));
    assert_eq!(of("first-check"), (json!("2s"), "HALFMOON_FIRST_CHECK"));
    assert_eq!(of("broker-name"), (json!("file"), "h.toml:3"));
    assert_eq!(of("check-interval"), (json!("30s"), "default"));
}

#[test]
fn each_key_of_a_broker_conf_is_reported_and_no_secret_is() {
    let shell = Shell::new();
    shell.write("broker.conf", format!("{BROKER_CONF}transactionChekMax=3\n"));
    let shown = shell.json("config show -c broker.conf");
    let keys = shown["keys"].as_array().unwrap();
    let with = |outcome| keys.iter().filter(move |key| key["outcome"] == outcome);
    assert_eq!((with("applied").count(), with("ignored").count()), (11, 6));
    assert_eq!(keys[16]["note"], "did you mean transactionCheckMax?");
    let table = shell.ok("config show -c broker.conf");
    assert_says(&table, &["initAuthenticationUser", "sets first-check"]);
    assert!(!format!("{table}{shown}").contains("hunter2"));
}

#[test]
fn security_and_replication_keys_that_cannot_be_honoured_stop_the_start() {
    let shell = Shell::new();
    for line in [
        "tls.config.file=/etc/rocketmq/tls.properties",
        "brokerPermission=4",
        "brokerRole=SYNC_MASTER",
        "brokerId=1",
        "enableDLegerCommitLog=true",
        "enableControllerMode=true",
        "totalReplicas=3",
    ] {
        shell.write("broker.conf", format!("brokerName=b\n{line}\n"));
        let key = line.split([' ', '=']).next().unwrap();
        shell.fails("config show -c broker.conf", &["broker.conf:2", key, "remove the line"]);
    }
}

#[test]
fn a_fault_in_a_file_is_reported_with_its_line_and_remedy() {
    let shell = Shell::new();
    for (name, text, phrase) in [
        ("a.toml", "\nmax-check = 3", "did you mean max-checks?"),
        ("a.toml", "\ntransactionTimeOut = 3", "did you mean first-check?"),
        ("a.toml", "\nfirst-check = 6s", "not TOML"),
        ("a.toml", "\nfirst-check =\u{a0}\"6s\"", "U+00A0"),
        ("a.toml", "\nfirst-check = “6s”", "U+201C"),
        ("a.toml", "\nfirst-check = 6s # “short”", "must be quoted"),
        ("a.toml", "\nfirst-check = 6", "as in 30s"),
        ("a.toml", "\ndelay-levels = []", "the list is empty"),
        ("a.toml", "max-checks = 1\nmax_checks = 2", "a.toml:1 sets"),
        ("a.conf", "\nlistenPort=10911 # default", "move the comment"),
        ("a.conf", "\nstorePathRootDir=/srv # big disk", "move the comment"),
        ("a.conf", "\nmax-checks = 3", "ends in .toml"),
        ("a.conf", "\nstorePathRootDir=C:\\users", "write a backslash as"),
    ] {
        shell.write(name, text);
        shell.fails(&format!("config show -c {name}"), &[&format!("{name}:2"), phrase]);
    }
    shell.fails("config show -c missing.conf", &["cannot read missing.conf", "check the path"]);
    shell.write("huge.conf", vec![b'#'; 2 << 20]);
    shell.fails("config show -c huge.conf", &["over 1 MiB"]);
}

#[test]
fn values_are_validated() {
    let shell = Shell::new();
    for (flags, phrase) in [
        ("--broker-name 'a b'", "not a valid name"),
        ("--listen 127.0.0.1:80", "without a port"),
        ("--http-port 65536", "up to 65535"),
        ("--http-port 10909", "the VIP port"),
        ("--namesrv-port 9877", "are both 9877"),
        ("--advertise 0.0.0.0", "nobody can connect"),
        ("--advertise http://mq", "not an address"),
        ("--advertise 10.0.0.256", "not an address"),
        ("--max-checks 0", "from 1 to"),
        ("--check-interval 0s", "from 1ms to 365d"),
        ("--delay-levels ''", "the list is empty"),
        ("--auto-create-topics maybe", "true or false"),
    ] {
        shell.fails(&format!("config show {flags}"), &[phrase]);
    }
    let ipv6 = shell.json("config show --advertise [::1]:7000");
    assert_eq!(ipv6["settings"]["advertise"], "[::1]:7000");
}
