//! What an application takes on by depending on the client.

use std::process::Command;

#[test]
fn without_tls_the_client_needs_no_c_or_cpp_compiler() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--package", "halfmoon-client", "--features=admin"])
        .args(["--edges", "normal,build", "--prefix", "none"])
        .output()
        .unwrap();
    let (listing, errors) = (String::from_utf8(tree.stdout), String::from_utf8(tree.stderr));
    let listing = listing.unwrap();
    let crates: Vec<_> = listing.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"tokio"), "{errors:?}");
    for native in ["cc", "cmake", "bindgen", "librocksdb-sys"] {
        assert!(!crates.contains(&native), "the client depends on {native}");
    }
}
