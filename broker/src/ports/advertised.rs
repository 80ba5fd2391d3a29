//! The address under which routes, name servers and offset ids name a broker.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{Addresses, Settings};

/// How a broker, or a node of a cluster, wants to be named.
#[derive(Clone, Serialize, Deserialize)]
pub struct Advertised {
    /// By default, the address that the client reached.
    pub host: Option<String>,
    pub port: u16,
}

impl Advertised {
    pub fn of(settings: &Settings, addresses: Addresses) -> Self {
        let port = settings.advertised_port.unwrap_or(addresses.broker.port());
        Self { host: settings.advertised_host.clone(), port }
    }

    /// The `HOST:PORT` to dial, for a client that has `reached` this machine at that address.
    pub fn to_dial(&self, reached: IpAddr) -> String {
        match &self.host {
            Some(name) if name.parse::<IpAddr>().is_err() => format!("{name}:{}", self.port),
            _ => self.in_numbers(reached).to_string(),
        }
    }

    /// The same for records and offset ids, which have no room for a host's name.
    pub fn in_numbers(&self, reached: IpAddr) -> SocketAddr {
        let ip = self.host.as_ref().and_then(|host| host.parse().ok());
        SocketAddr::new(ip.unwrap_or(reached.to_canonical()), self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_that_was_reached_stands_in_for_a_host_that_is_missing_or_has_no_room() {
        let reached = "::ffff:10.0.0.1".parse().unwrap();
        for (host, to_dial, in_numbers) in [
            (None, "10.0.0.1:7", "10.0.0.1:7"),
            (Some("mq.example"), "mq.example:7", "10.0.0.1:7"),
            (Some("10.0.0.2"), "10.0.0.2:7", "10.0.0.2:7"),
            (Some("fd00::2"), "[fd00::2]:7", "[fd00::2]:7"),
        ] {
            let advertised = Advertised { host: host.map(String::from), port: 7 };
            assert_eq!(advertised.to_dial(reached), to_dial);
            assert_eq!(advertised.in_numbers(reached).to_string(), in_numbers);
        }
    }
}
