//! `halfmoon serve`: starting, refusing to start, and stopping.

use std::net::{TcpListener, TcpStream};

use crate::harness::{FREE_PORTS, Shell, assert_says};

#[test]
fn it_says_where_it_listens_and_stops_cleanly_on_either_signal() {
    let mut shell = Shell::new();
    for signal in ["INT", "TERM"] {
        let mut broker = shell.serve("");
        assert_says(&broker.welcome, &["is ready", "halfmoon-data", "halfmoon send"]);
        let _idle_clients = [&broker.server, &broker.api].map(|at| TcpStream::connect(at).unwrap());
        assert!(broker.process.stop(signal).success());
        let log = broker.process.log();
        assert_says(&log, &["stopped"]);
        assert!(!(log + &broker.welcome).contains('\x1b'));
    }
}

#[test]
fn a_taken_port_is_named_with_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for flag in ["--namesrv-port", "--broker-port", "--grpc-port", "--http-port"] {
        let ports = FREE_PORTS.replace(&format!("{flag} 0"), &format!("{flag} {port}"));
        Shell::new().fails(&format!("serve {ports}"), &[&port, flag]);
    }
}

#[test]
fn a_data_directory_serves_one_broker_at_a_time() {
    let mut shell = Shell::new();
    let _first = shell.serve("--data-dir shared");
    shell.fails(&format!("serve {FREE_PORTS} --data-dir shared"), &["shared", "--data-dir"]);
}

#[test]
fn listening_beyond_loopback_needs_permission() {
    Shell::new().fails(&format!("serve {FREE_PORTS} --listen 0.0.0.0"), &["--allow-anonymous"]);
}

#[test]
fn an_offset_id_names_the_address_that_was_reached_and_not_the_wildcard() {
    let mut shell = Shell::new();
    let _broker = shell.serve("--listen 0.0.0.0 --allow-anonymous");
    shell.ok("send orders paid --key order-17");
    let found = shell.json("msg trace --topic orders --key order-17").to_string();
    assert_says(&found, &["\"7F000001"]);
}

#[test]
fn a_misspelt_log_level_is_refused() {
    Shell::new().fails(&format!("serve {FREE_PORTS} --log verbose"), &["no level", "debug"]);
}

#[test]
fn a_long_broker_conf_is_reported_in_a_few_lines_with_its_warnings() {
    let mut shell = Shell::new();
    let tuning: String = (0..400).map(|n| format!("threadPool{n}=hunter2\n")).collect();
    shell.write("broker.conf", format!("brokerIP1=192.0.2.7\nmaxMessageSize=65536\n{tuning}"));
    let log = shell.serve("-c broker.conf").process.log();
    assert_says(
        &log,
        &["applied 1 key (brokerIP1)", "ignored 401 keys", "maxMessageSize is ignored"],
    );
    assert_says(&log, &["192.0.2.7", "--listen 0.0.0.0"]);
    assert!(log.lines().count() < 10 && !log.contains("hunter2"), "{log}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_limit_on_open_files_is_raised() {
    let (_, hard) = rlimit::Resource::NOFILE.get().unwrap();
    // Children inherit this, and it is still plenty for the other tests.
    rlimit::Resource::NOFILE.set(hard.min(4096) - 1, hard).unwrap();
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let limits = rlimit::ProcLimits::read_process(broker.process.child.id() as i32).unwrap();
    assert_eq!(limits.max_open_files.unwrap().soft_limit, Some(hard));
}
